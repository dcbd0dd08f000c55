"""Offloading and falling back on a real second back end, whose device is really killed or stopped."""

import json
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.runtime import compare, rpc
from tests.server.conftest import SLOWLY, running, wait_until
from tests.support.helpers import CAT, COFFEE, at_startup, json_lines, run_cli, start_cli

pytestmark = pytest.mark.skipif(
    not rpc.is_built_in() or sys.platform == "win32",
    reason="needs POSIX signals, and an engine built with -DGGML_RPC=ON",
)
IMPATIENT = "from flb_edge.runtime import child; child.DEADLINE = 3\n"
NO_PAUSE = "from flb_edge.runtime import fallback; fallback.FIRST_PAUSE = 0\n"
CAPTION = "/caption?method=flb&length=long&max_tokens=24"


@pytest.fixture
def device(tmp_path):
    server = rpc.Server(tmp_path / "rpc.log")
    yield server
    server.kill()


@pytest.fixture
def options(tiny_model):
    return "--model", tiny_model, "--threads", 1


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_every_placement_is_what_it_says_and_agrees_with_the_cpu(device, request, real):
    model = request.getfixturevalue("smolvlm_files").name if real else request.getfixturevalue("tiny_model")
    found = compare.check_placements("RPC", model, device.endpoint)
    del found["cpu"]
    assert all(each["kl"] < (0.02 if real else 1e-4) for each in found.values())
    assert not real or all("cat" in each["caption"] for each in found.values())


def test_device_cpu_leaves_the_device_alone(device, options, tiny_model, tmp_path):
    env = at_startup(tmp_path, device.plugged_in)
    assert run_cli("caption", CAT, *options, "--device", "cpu", env=env).returncode == 0
    assert device.connections == 0
    program = "from flb_edge import Captioner; Captioner(sys.argv[1], device='cpu').caption(sys.argv[2])"
    subprocess.run([sys.executable, "-c", device.plugged_in + program, tiny_model, CAT], check=True)
    assert device.connections == 1  # the library hides nothing from its app, so the device was listed


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("kill", "Remote RPC server crashed"),
        pytest.param("suspend", "no answer within 3 s", marks=pytest.mark.slow),
    ],
)
def test_the_device_fails_in_the_middle_of_a_folder(device, options, tiny, tmp_path, fault, cause):
    (album := tmp_path / "album").mkdir()
    sources = {str(album / f"{number:02}.png"): (CAT, COFFEE)[number % 2] for number in range(40)}
    for path, photo in sources.items():
        shutil.copy(photo, path)
    env = at_startup(tmp_path, device.plugged_in + IMPATIENT + SLOWLY)
    with start_cli(
        "caption", album, *options, "--method", "flb", "--max-tokens", 6, "--json", env=env
    ) as run:
        first = run.stdout.readline()
        getattr(device.process, fault)()
        records, stderr = json_lines(first + run.stdout.read()), run.stderr.read()
    assert run.returncode == 0 and stderr.count("the CPU takes over") == 1 and cause in stderr
    assert (records[0]["device"], records[-1]["device"]) == ("rpc0", "cpu")
    expected = {photo: tiny.caption(photo, method="flb", max_tokens=6).text for photo in (CAT, COFFEE)}
    assert [(r["file"], r["caption"]) for r in records] == [(p, expected[s]) for p, s in sources.items()]


def test_a_server_survives_its_device_and_returns_to_it(device, options, tmp_path):
    env = at_startup(tmp_path, device.plugged_in + NO_PAUSE + SLOWLY)
    with running(*options, env=env) as client, ThreadPoolExecutor(1) as pool:

        def health():
            return client.get("/health").json()

        def caption():
            return client.post(CAPTION, content=COFFEE.read_bytes()).json()

        healthy = caption()
        assert healthy["device"] == health()["device"] == "rpc0" and healthy["tokens"] > 15

        answer = pool.submit(caption)
        wait_until(lambda: health()["requests"] == 1)
        time.sleep(0.2)
        device.kill()
        assert answer.result()["caption"] == healthy["caption"]
        assert answer.result()["device"] == health()["device"] == "cpu"
        assert "Remote RPC server crashed" in client.server.stderr.readline()

        device.start()
        assert caption()["device"] == health()["device"] == "rpc0"
        assert "the GPU works again" in client.server.stderr.readline()

        with client.stream("POST", f"{CAPTION}&stream=true", content=COFFEE.read_bytes()) as stream:
            lines = stream.iter_lines()
            assert "text" in json.loads(next(lines))
            device.kill()
            assert "error" in json.loads(list(lines)[-1])


@pytest.mark.slow
def test_a_device_that_hangs_between_requests_has_a_deadline(device, options, tmp_path):
    with running(*options, env=at_startup(tmp_path, device.plugged_in + IMPATIENT)) as client:
        device.process.suspend()
        assert client.post(CAPTION, content=CAT.read_bytes()).json()["device"] == "cpu"
        assert "no answer within 3 s" in client.server.stderr.readline()


@pytest.mark.slow
def test_a_server_stops_without_waiting_for_a_device_that_hangs(device, options, tmp_path):
    with (
        running(*options, env=at_startup(tmp_path, device.plugged_in)) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        device.process.suspend()
        pool.submit(client.post, CAPTION, content=CAT.read_bytes())
        wait_until(lambda: client.get("/health").json()["requests"] == 1)
        client.server.send_signal(signal.SIGINT)
        assert client.server.wait(15) == 130


@pytest.mark.slow
def test_adapt_writes_its_gains_on_the_device(device, options, tmp_path):
    def adapt(*more):
        arguments = "--method", "adapt", "--steps", 2, "--learning-rate", 0.1, "--max-tokens", 8, "--json"
        env = at_startup(tmp_path, device.plugged_in)
        return json.loads(run_cli("caption", CAT, *options, *arguments, *more, env=env).stdout)

    offloaded, on_cpu, unadapted = adapt(), adapt("--device", "cpu"), adapt("--learning-rate", 1e-9)
    assert offloaded["device"] == "rpc0" and offloaded["caption"] == on_cpu["caption"] != unadapted["caption"]
