"""The commands under a pretended GPU whose encoder fails in the child process."""

from contextlib import closing
from functools import partial

import pytest

from flb_edge.engine import build
from flb_edge.options import CaptionOptions
from flb_edge.runtime.device_options import DeviceOptions
from flb_edge.runtime.session import Session
from flb_edge.runtime.supervisor import Supervisor
from tests.support.helpers import CAT, COFFEE, assert_one_line, at_startup, cli, json_lines, run_cli

PRETEND_GPU = """
import sys
from flb_edge.engine import build
build.gpu_backends = lambda: ["cuda"]
if "--multiprocessing-fork" in sys.orig_argv:
    from flb_edge.engine import devices, projector
    from flb_edge.errors import EngineError
    devices.gpus = lambda: [devices.Gpu("cuda0", "pretend", 2**33, 2**33)]
    encode, calls = projector.Projector.encode, []
    def failing(*arguments):
        calls.append(1)
        if len(calls) == 2:
            FAULT
        return encode(*arguments)
    projector.Projector.encode = failing
"""
FAULTS = {
    "exception": "raise EngineError('CUDA error: out of memory')",
    # As ggml_cuda_error does it: the cause goes to the log, and the abort's own message says little.
    "abort": "from flb_edge.engine.compat import library; ggml = library('ggml-base'); "
    "ggml.ggml_log_internal(4, b'CUDA error: out of memory'); ggml.ggml_abort(b'a.cu', 1, b'CUDA error')",
}


@pytest.fixture
def caption(tmp_path, tiny_model):
    def run(fault, *options):
        env = at_startup(tmp_path, PRETEND_GPU.replace("FAULT", fault))
        return run_cli(
            "caption", CAT, COFFEE, CAT, "--model", tiny_model, "--threads", 1, "--json", *options, env=env
        )

    return run


def test_a_healthy_gpu_is_used_throughout(caption):
    result = caption("pass", "--device", "gpu")
    assert (result.returncode, result.stderr) == (0, "")
    assert [line["device"] for line in json_lines(result.stdout)] == ["cuda0"] * 3


@pytest.mark.parametrize("fault", FAULTS)
def test_the_cpu_takes_over_with_one_line(caption, tiny, fault):
    result = caption(FAULTS[fault])
    assert (result.returncode, result.stderr.count("\n")) == (0, 1)
    assert "the CPU takes over" in result.stderr and "out of memory" in result.stderr
    lines = json_lines(result.stdout)
    assert [line["device"] for line in lines] == ["cuda0", "cpu", "cpu"]
    assert [line["caption"] for line in lines] == [tiny.caption(photo).text for photo in (CAT, COFFEE, CAT)]


def test_adapt_shows_its_steps_from_the_child(caption):
    result = caption("pass", "--method", "adapt", "--steps", 1, "--max-tokens", 4)
    assert [line["device"] for line in json_lines(result.stdout)] == ["cuda0"] * 3
    assert result.stderr.count("step 1 of 1") == result.stderr.count("\n") == 3


@pytest.mark.parametrize("fault", FAULTS)
def test_device_gpu_fails_instead(caption, fault):
    result = caption(FAULTS[fault], "--device", "gpu")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1) and "out of memory" in result.stderr
    assert [line["device"] for line in json_lines(result.stdout)] == ["cuda0"]


def test_a_job_may_be_dropped_after_its_child_has_gone(tiny, monkeypatch, tmp_path):
    """As when Ctrl-C or a closed pipe ends a command while it prints."""
    monkeypatch.setattr(build, "gpu_backends", lambda: ["cuda"])
    monkeypatch.setenv("PYTHONPATH", at_startup(tmp_path, PRETEND_GPU.replace("FAULT", "pass"))["PYTHONPATH"])
    with closing(Supervisor(tiny._session.files, DeviceOptions(threads=1))) as supervisor:
        events = supervisor.run(partial(Session.write, image=CAT, options=CaptionOptions()))
        assert next(events) and supervisor.device == "cuda0"
    events.close()


@pytest.mark.skipif(bool(build.gpu_backends()), reason="this build has a GPU back end")
def test_device_gpu_fails_on_a_cpu_build(tiny_model):
    assert_one_line(cli("caption", CAT, "--model", tiny_model, "--device", "gpu"), 1, "no GPU")
