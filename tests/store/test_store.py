"""Downloads, against a stand-in hub on loopback that serves the tiny model."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from flb_edge import Captioner, FLBError
from flb_edge.store import storage
from flb_edge.store.gguf_files import choose_pair
from flb_edge.store.resolve import pull
from tests.support.helpers import (
    CAT,
    NO_NETWORK,
    assert_one_line,
    at_startup,
    cli,
    json_lines,
    run_cli,
    serving,
    start_cli,
)

REPOSITORY, REVISION = "someone/tiny-GGUF", "a" * 40


def digest(data):
    return hashlib.sha256(data).hexdigest()


def zero_the_middle(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(1000))


@pytest.fixture
def hub(tiny_pair, empty_store, tmp_path):
    files = {"tiny-Q4_K_M.gguf": tiny_pair[0].read_bytes(), "mmproj-F16.gguf": tiny_pair[1].read_bytes()}
    state = SimpleNamespace(downloads=[], halfway=threading.Event(), go_on=threading.Event())
    state.go_on.set()
    siblings = [
        {"rfilename": name, "lfs": {"size": len(body), "sha256": digest(body), "pointerSize": 130}}
        for name, body in files.items()
    ]
    state.files = files

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            listing = {"id": REPOSITORY, "sha": REVISION, "siblings": siblings}
            body = files.get(self.path.rpartition("/")[2], json.dumps(listing).encode())
            self.send_response(200 if REPOSITORY in self.path else 404)
            self.send_header("X-Error-Code", "" if REPOSITORY in self.path else "RepoNotFound")
            self.send_header("X-Repo-Commit", REVISION)
            self.send_header("ETag", digest(body))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            body = self.do_HEAD()
            self.wfile.write(body[:1000])
            if self.path.endswith(".gguf"):
                state.downloads.append(self.path.rpartition("/")[2])
                if "mmproj" in self.path:
                    state.halfway.set()
                    state.go_on.wait(60)
            self.wfile.write(body[1000:])

    with serving(Hub) as url:
        state.env = {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_DISABLE_XET": "1"}
        yield state
        state.go_on.set()


def test_first_use_downloads_and_later_runs_need_no_network(hub, tmp_path):
    first = run_cli("caption", CAT, "--model", REPOSITORY, env=hub.env)
    assert first.returncode == 0 and "downloading tiny-Q4_K_M.gguf" in first.stderr
    again = run_cli("caption", CAT, "--model", REPOSITORY, env=at_startup(tmp_path, NO_NETWORK))
    assert (again.stdout, again.stderr) == (first.stdout, "")
    assert json_lines(cli("models", "list", "--json").stdout)[-1]["revision"] == REVISION


def test_a_killed_download_leaves_no_model_and_is_finished_later(hub):
    hub.go_on.clear()
    process = start_cli("models", "pull", REPOSITORY, env=hub.env)
    assert hub.halfway.wait(60)
    process.kill()
    process.communicate()
    assert storage.stored_folders() == []
    hub.go_on.set()
    assert run_cli("caption", CAT, "--model", REPOSITORY, env=hub.env).returncode == 0
    assert hub.downloads.count("tiny-Q4_K_M.gguf") == 1


def test_concurrent_first_runs_download_once(hub):
    processes = [
        start_cli("caption", CAT, "--model", REPOSITORY, "--threads", 1, env=hub.env) for _ in range(3)
    ]
    outputs = {process.communicate()[0] for process in processes}
    assert [process.returncode for process in processes] == [0] * 3
    assert len(outputs) == 1 and len(hub.downloads) == 2


def test_an_unknown_repository_is_one_line(hub):
    result = run_cli("models", "pull", "nobody/nothing", env=hub.env)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1) and "nor a repository" in result.stderr


def test_downloads_can_be_forbidden(hub):
    with pytest.raises(FLBError, match="downloads are off"):
        Captioner(REPOSITORY, download=False)
    assert "downloads are off" in run_cli("caption", CAT, env=hub.env | {"HF_HUB_OFFLINE": "1"}).stderr
    assert not hub.downloads


@pytest.fixture
def stored(tiny_pair, empty_store):
    with storage.staging_folder(REPOSITORY) as scratch:
        model, projector = (shutil.copy(file, scratch / file.name) for file in tiny_pair)
        storage.publish(REPOSITORY, model, projector, REPOSITORY, REVISION, scratch)
    return storage.folder_for(REPOSITORY)


def test_a_cut_off_model_is_refused_and_pull_repairs_it(stored, hub):
    projector = stored / storage.PROJECTOR
    projector.write_bytes(projector.read_bytes()[:-1])
    assert_one_line(cli("caption", CAT, "--model", REPOSITORY), 1, "cut off")
    assert "damaged" in cli("models").stdout
    assert run_cli("models", "pull", REPOSITORY, env=hub.env).returncode == 0
    assert cli("caption", CAT, "--model", REPOSITORY).exit_code == 0


@pytest.mark.parametrize("file", [storage.MODEL, storage.PROJECTOR])
def test_damage_that_keeps_the_size_is_not_exported_and_pull_repairs_it(file, stored, hub, tmp_path):
    intact = (stored / file).read_bytes()
    zero_the_middle(stored / file)
    assert_one_line(cli("models", "export", REPOSITORY, tmp_path / "stick"), 1, f"{file} is damaged; run")
    assert not (tmp_path / "stick").exists()
    with pytest.raises(FLBError, match="damaged and downloads are off"):
        pull(REPOSITORY, download=False)
    assert run_cli("models", "pull", REPOSITORY, env=hub.env).returncode == 0
    assert (stored / file).read_bytes() == intact


def test_pulling_an_intact_model_needs_no_network(stored):
    assert pull(REPOSITORY, download=False).model.parent == stored


def test_a_download_with_the_wrong_digest_is_not_stored_or_reused(hub):
    intact = hub.files["mmproj-F16.gguf"]
    hub.files["mmproj-F16.gguf"] = intact[:-1] + b"?"
    result = run_cli("models", "pull", REPOSITORY, env=hub.env)
    assert result.returncode == 1 and result.stderr.endswith("mmproj-F16.gguf arrives damaged\n")
    assert storage.stored_folders() == []
    hub.files["mmproj-F16.gguf"] = intact
    assert run_cli("models", "pull", REPOSITORY, env=hub.env).returncode == 0
    assert (storage.folder_for(REPOSITORY) / storage.PROJECTOR).read_bytes() == intact


@pytest.mark.parametrize("field", ["name", "repository", "revision", "sizes", "sha256", "format"])
def test_a_manifest_with_a_field_of_the_wrong_kind_is_one_line(field, stored, tmp_path):
    fields = json.loads((stored / storage.MANIFEST).read_text())
    for wrong in (None, [], {}, "\ud800", dict.fromkeys([storage.MODEL, storage.PROJECTOR])):
        (stored / storage.MANIFEST).write_text(json.dumps(fields | {field: wrong}))
        for command in (
            ("caption", CAT, "--model", REPOSITORY),
            ("models", "export", REPOSITORY, tmp_path),
            ("models", "import", stored),
        ):
            assert_one_line(cli(*command), 1, f"unreadable; run `flb-edge models pull {REPOSITORY.lower()}`")
        assert "damaged" in cli("models").stdout


def test_a_model_is_carried_to_a_machine_with_no_network(stored, tmp_path):
    expected = cli("caption", CAT, "--model", REPOSITORY).stdout
    carried = cli("models", "export", REPOSITORY, tmp_path / "stick").stdout.strip()
    elsewhere = at_startup(tmp_path, NO_NETWORK) | {"FLB_EDGE_HOME": str(tmp_path / "elsewhere")}
    assert run_cli("models", "import", carried, env=elsewhere).returncode == 0
    assert run_cli("caption", CAT, "--model", REPOSITORY, env=elsewhere).stdout == expected


def test_a_damaged_copy_is_not_imported(stored, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "copy")
    (copy / storage.MODEL).write_bytes((copy / storage.MODEL).read_bytes()[:-1] + b"?")
    assert_one_line(cli("models", "import", copy), 1, "copy it again")
    assert cli("caption", CAT, "--model", REPOSITORY).exit_code == 0


def test_exporting_a_model_onto_itself_loses_nothing(stored):
    assert_one_line(cli("models", "export", REPOSITORY, stored.parent), 1, "same file")
    assert cli("caption", CAT, "--model", REPOSITORY).exit_code == 0


def test_remove_takes_only_the_named_model(stored):
    for name in ("..", "../models", "other"):
        assert cli("models", "remove", name).exit_code != 0
    assert stored.exists()
    assert cli("models", "remove", REPOSITORY).exit_code == 0 and not stored.exists()


def test_the_catalogue_marks_what_has_not_been_run(empty_store):
    lines = {line.split()[0]: line for line in cli("models").stdout.splitlines()}
    assert "not yet run" in lines["llava-1.5-7b"] and "Llama 2" in lines["llava-1.5-7b"]
    assert "not yet run" not in lines["smolvlm-500m"]


def test_choosing_files_from_a_repository():
    names = [
        "README.md",
        "m-f16.gguf",
        "m-Q4_K_M.gguf",
        "m-Q8_0.gguf",
        "mmproj-m-f16.gguf",
        "mmproj-m-Q8_0.gguf",
    ]
    assert choose_pair(names, None, "r") == ("m-Q4_K_M.gguf", "mmproj-m-Q8_0.gguf")
    assert choose_pair(names, "F16", "r")[0] == "m-f16.gguf"
    for arguments in ((names, "Q2_K"), (names[:4], None)):
        with pytest.raises(FLBError):
            choose_pair(*arguments, "r")
