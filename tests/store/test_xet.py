"""The real hf-xet, which the Hub's client uses for large files, against a stand-in server on loopback."""

import json
import os
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from tests.support.helpers import ROOT, run_cli, serving

REPOSITORY, REVISION, HASH = "someone/tiny-GGUF", "a" * 40, "b" * 64
CHUNK, CHUNKS = 2**16, 40
SIZE = CHUNK * CHUNKS
# Each chunk has a version, its stored length, its compression (none) and its full length.
STORED = ((b"\0" + CHUNK.to_bytes(3, "little")) * 2 + b"x" * CHUNK) * CHUNKS
DOWNLOAD = f"""
import sys
from flb_edge.store.hub import Snapshot
Snapshot.of({REPOSITORY!r}).download("m.gguf", sys.argv[1], lambda stage, done, total: print(done, total))
"""


@pytest.fixture
def xet(empty_store, tmp_path):
    pytest.importorskip("hf_xet")
    state = SimpleNamespace(drops=False, requests=0)

    class Server(BaseHTTPRequestHandler):
        def answer(self, length, status=200):
            self.send_response(status)
            headers = {
                "Content-Length": length,
                "ETag": HASH,
                "X-Repo-Commit": REVISION,
                "X-Xet-Hash": HASH,
                "X-Xet-Refresh-Route": f"{url}/token",
                "X-Xet-Cas-Url": url,
                "X-Xet-Access-Token": "token",
                "X-Xet-Token-Expiration": 2**32,
            }
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        def do_HEAD(self):
            self.answer(SIZE)

        def do_GET(self):
            if self.path == "/chunks":
                return self.send_chunks()
            span = {"start": 0, "end": CHUNKS}
            place = {"range": span, "url": f"{url}/chunks", "url_range": {"start": 0, "end": len(STORED) - 1}}
            layout = {
                "offset_into_first_range": 0,
                "terms": [{"hash": HASH, "unpacked_length": SIZE, "range": span}],
                "fetch_info": {HASH: [place]},
            }
            files = [{"rfilename": name} for name in ("m.gguf", "mmproj.gguf")]
            listing = {"id": REPOSITORY, "sha": REVISION, "siblings": files}
            body = json.dumps(layout if "reconstructions" in self.path else listing).encode()
            self.answer(len(body))
            self.wfile.write(body)

        def send_chunks(self):
            state.requests += 1
            self.answer(len(STORED), 206)
            for start in range(0, len(STORED) // (2 if state.drops else 1), 4 * CHUNK):
                self.wfile.write(STORED[start : start + 4 * CHUNK])
                time.sleep(0.05)

    with serving(Server) as url:
        state.env = {
            "HF_ENDPOINT": url,
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_DISABLE_XET": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_XET_TELEMETRY_ENABLED": "false",
            "HF_XET_CLIENT_RECONSTRUCTION_API_VERSION": "1",
            "HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "0",
        }
        yield state


def test_progress_only_goes_forward(xet, tmp_path):
    command = [sys.executable, "-c", DOWNLOAD, tmp_path]
    printed = subprocess.check_output(command, env=os.environ | xet.env, cwd=ROOT, text=True, timeout=60)
    done, totals = zip(*(map(int, line.split()) for line in printed.splitlines()), strict=True)
    assert (tmp_path / "m.gguf").read_bytes() == b"x" * SIZE and xet.requests
    assert list(done) == sorted(done) and done[0] < done[-1] == SIZE
    assert set(totals) == {SIZE}


def test_a_dropped_download_is_one_line(xet):
    xet.drops = True
    result = run_cli("models", "pull", REPOSITORY, env=xet.env)
    *stages, last = result.stderr.splitlines()
    assert result.returncode == 1 and xet.requests
    assert last.startswith(f"flb-edge: cannot download {REPOSITORY}: ")
    assert set(stages) <= {"flb-edge: downloading m.gguf"}
