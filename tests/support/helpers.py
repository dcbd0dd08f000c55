import base64
import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import skimage
from click.testing import CliRunner

from flb_edge.commands.main import main
from flb_edge.decoding.interface import Read

ROOT = Path(__file__).parents[2]
_SAMPLES = Path(skimage.__file__).parent / "data"
CAT, COFFEE, ROCKET, ASTRONAUT = (
    _SAMPLES / n for n in ("chelsea.png", "coffee.png", "rocket.jpg", "astronaut.png")
)
NO_NETWORK = """
import socket
def refuse(*args, **kwargs):
    raise SystemExit("the network was used")
socket.socket.connect = socket.getaddrinfo = refuse
"""


def cli(*arguments, input=None):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], input, catch_exceptions=False)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def assert_one_line(result, status, words):
    assert (result.exit_code, result.stderr.count("\n")) == (status, 1), result.stderr
    assert words in result.stderr


def start_cli(*arguments, env=None, **options):
    command = [sys.executable, ROOT / "cli.py", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | (env or {}), **pipes | options)


def run_cli(*arguments, env=None):
    process = start_cli(*arguments, env=env)
    stdout, stderr = process.communicate(timeout=300)
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def at_startup(folder, code):
    """The environment in which Python processes run `code` first."""
    (folder / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(folder)}


def data_url(path):
    return f"data:image/png;base64,{base64.b64encode(Path(path).read_bytes()).decode()}"


def about(photo, question="Describe."):
    parts = [{"type": "image_url", "image_url": {"url": data_url(photo)}}, {"type": "text", "text": question}]
    return [{"role": "user", "content": parts}]


def run_program(model, program):
    return list(model.run(program))[-1]


def read(model, *branches):
    def program():
        return (yield Read(branches))

    return run_program(model, program())


def kl(reference, other):
    p, q = (
        np.asarray(x, np.float64) - np.logaddexp.reduce(np.asarray(x, np.float64)) for x in (reference, other)
    )
    return float(np.sum(np.exp(p) * (p - q)))


@contextmanager
def serving(handler):
    """A stand-in HTTP server on a free loopback port. Gives its URL."""
    handler.log_message = lambda *arguments: None
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def noting(visits):
    """A handler for `serving` that adds each path that is fetched to `visits`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            visits.append(self.path)

    return Handler
