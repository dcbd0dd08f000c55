"""The default model on a real NVIDIA card, which nothing else may be using."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from flb_edge.engine.build import gpu_backends
from flb_edge.store.catalogue import DEFAULT_MODEL
from flb_edge.store.resolve import resolve_model
from tests.runtime import compare, cuda
from tests.server.conftest import running
from tests.support.helpers import ASTRONAUT, CAT, COFFEE, about, json_lines, run_cli

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        "cuda" not in gpu_backends(), reason="needs an NVIDIA card, and an engine built for it"
    ),
]
SUBJECTS = {CAT: "cat", COFFEE: "cup", ASTRONAUT: "suit"}
IN_AN_APP = """
import json, sys
from llama_cpp import Llama
from flb_edge import FLBChatHandler

handler = FLBChatHandler(sys.argv[2])
llama = Llama(sys.argv[1], chat_handler=handler, n_gpu_layers=-1, n_ctx=2048, verbose=False)
print(llama.create_chat_completion(json.load(sys.stdin), max_tokens=40)["choices"][0]["message"]["content"])
"""


@pytest.fixture(scope="module", autouse=True)
def files(own_store):
    return resolve_model(DEFAULT_MODEL)


@pytest.fixture
def album(tmp_path):
    photos = list(SUBJECTS) * 10
    return {shutil.copy(photo, tmp_path / f"{n:02}.png"): SUBJECTS[photo] for n, photo in enumerate(photos)}


def caption_the_cat(*options, env=None):
    done = run_cli("caption", CAT, "--json", *options, env=env)
    assert done.returncode == 0, done.stderr
    record = json.loads(done.stdout)
    assert "cat" in record["caption"] and record["checked"]
    return record["device"], done.stderr.splitlines()


def test_doctor_sees_the_card():
    done = run_cli("doctor")
    assert done.returncode == 0 and "cuda0 (NVIDIA" in done.stdout


def test_every_placement_is_what_it_says_and_agrees_with_the_cpu():
    found = compare.check_placements("CUDA", DEFAULT_MODEL)
    assert all("cat" in each["caption"] and each.get("kl", 0) < 0.05 for each in found.values())


def test_device_cpu_leaves_the_card_alone():
    library = "import sys, flb_edge; flb_edge.Captioner(device='cpu').caption(sys.argv[1])"
    assert cuda.growth_during(lambda: caption_the_cat("--device", "cpu")) == 0
    assert cuda.growth_during(lambda: subprocess.run([sys.executable, "-c", library, CAT], check=True)) < 8
    assert cuda.growth_during(caption_the_cat) > 500


def test_a_folder(album, tmp_path):
    records = json_lines(run_cli("caption", tmp_path, "--json").stdout)
    assert [(r["file"], r["device"]) for r in records] == [(str(photo), "cuda0") for photo in album]
    assert all(subject in r["caption"] for r, subject in zip(records, album.values(), strict=True))


def test_the_server(album):
    with running() as client, ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda photo: client.post("/caption", content=photo.read_bytes()).json(), album)
        for answer, subject in zip(answers, album.values(), strict=True):
            assert answer["device"] == "cuda0" and subject in answer["caption"]


def test_the_handler_in_an_apps_own_llama(files):
    def run():
        command = [sys.executable, "-c", IN_AN_APP, files.model, files.projector]
        assert "cat" in subprocess.check_output(command, input=json.dumps(about(CAT)), text=True)

    assert cuda.growth_during(run) > 500


@pytest.mark.parametrize("mib", [2500, 1000, 300])
def test_a_nearly_full_card_still_gives_a_caption(mib):
    with cuda.leaving_free(mib):
        device, lines = caption_the_cat()
    print(mib, device, lines)
    assert len(lines) == 1 if device == "cpu" else len(lines) <= 1


def test_a_hidden_card_gives_a_caption_and_one_line():
    device, (line,) = caption_the_cat(env={"CUDA_VISIBLE_DEVICES": ""})
    assert device == "cpu" and "the CPU does all the work" in line
