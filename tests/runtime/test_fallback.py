"""When the CPU takes over and when the GPU comes back, with injected errors."""

from types import SimpleNamespace

import pytest

from flb_edge import Captioner, FLBError
from flb_edge.engine import build, devices
from flb_edge.engine.context import Context
from flb_edge.engine.loaded_model import LoadedModel
from flb_edge.errors import EngineError
from flb_edge.runtime import fallback
from tests.support.helpers import CAT, COFFEE, ROCKET


@pytest.fixture
def machine(monkeypatch):
    """A pretended GPU, a clock, and the devices on which decoding fails."""
    state = SimpleNamespace(now=0.0, broken=set(), loads=[], live=0)
    load, close, decode = LoadedModel.__init__, LoadedModel.close, Context.decode

    def counted_load(self, files, placement, *others):
        assert state.live == 0, "two models at once"
        load(self, files, placement, *others)
        state.live += 1
        state.loads.append(placement.device)

    def counted_close(self):
        state.live -= 1
        close(self)

    def failing(*arguments):
        if state.loads[-1] in state.broken:
            raise EngineError("out of memory")
        return decode(*arguments)

    monkeypatch.setattr(LoadedModel, "__init__", counted_load)
    monkeypatch.setattr(LoadedModel, "close", counted_close)
    monkeypatch.setattr(Context, "decode", failing)
    monkeypatch.setattr(devices, "gpus", lambda: [devices.Gpu("cuda0", "pretend", 2**33, 2**33)])
    monkeypatch.setattr(fallback, "time", SimpleNamespace(monotonic=lambda: state.now))
    return state


@pytest.fixture
def captioner(machine, tiny_model):
    with Captioner(tiny_model, threads=1) as captioner:
        yield captioner


def test_the_gpu_is_tried_again_after_pauses_that_double(machine, captioner, caplog):
    expected = captioner.caption(CAT, max_tokens=6).text

    def tries_at(now):
        machine.now, before = now, machine.loads.count("cuda0")
        assert captioner.caption(CAT, max_tokens=6).text == expected
        return machine.loads.count("cuda0") - before

    machine.broken = {"cuda0"}
    assert [tries_at(now) for now in (0, 59, 60, 179, 180, 419)] == [0, 0, 1, 0, 1, 0]
    machine.broken = set()
    assert tries_at(420) == 1 and captioner.device == "cuda0"
    assert caplog.messages == ["the GPU failed, so the CPU takes over: out of memory"] * 3 + [
        "the GPU works again"
    ]
    machine.broken = {"cuda0"}
    assert [tries_at(now) for now in (500, 559, 560)] == [0, 0, 1]


def test_work_that_fails_on_the_cpu_too_is_not_held_against_the_gpu(machine, captioner):
    machine.broken = {"cuda0", "cpu"}
    with pytest.raises(EngineError):
        captioner.caption(CAT)
    machine.broken = set()
    assert captioner.caption(CAT).device == "cuda0"


def test_a_stream_that_has_spoken_raises_and_the_next_call_works(machine, captioner):
    stream = captioner.stream(CAT, method="flb")
    next(stream)
    machine.broken = {"cuda0"}
    with pytest.raises(EngineError, match="out of memory"):
        list(stream)
    assert captioner.caption(CAT).device == "cpu"


def test_many_images_go_on_where_the_gpu_stopped(machine, captioner):
    photos = [CAT, COFFEE, ROCKET] * 9
    expected = {photo: captioner.caption(photo, max_tokens=6).text for photo in photos[:3]}
    results = []
    for result in captioner.caption_many(iter(photos), max_tokens=6):
        results.append(result)
        machine.broken = {"cuda0"}
    assert [(photo, caption.text) for photo, caption in results] == [(p, expected[p]) for p in photos]
    assert (results[0][1].device, results[-1][1].device) == ("cuda0", "cpu")


def test_a_demanded_gpu_is_loaded_afresh_after_an_error(machine, tiny_model):
    with Captioner(tiny_model, threads=1, device="gpu") as captioner:
        machine.broken = {"cuda0"}
        with pytest.raises(EngineError):
            captioner.caption(CAT)
        machine.broken = set()
        assert captioner.caption(CAT).device == "cuda0" and machine.loads == ["cuda0", "cuda0"]


def test_a_damaged_model_is_not_blamed_on_the_gpu(machine, tiny_pair, tmp_path, caplog):
    (tmp_path / "cut.gguf").write_bytes(tiny_pair[0].read_bytes()[:100_000])
    with pytest.raises(FLBError, match="cannot load the model"):
        Captioner(tmp_path / "cut.gguf", mmproj=tiny_pair[1])
    assert not caplog.messages


def test_adapt_frees_one_model_before_it_loads_the_next(machine, captioner):
    pytest.importorskip("torch")
    assert captioner.caption(CAT, method="adapt", steps=1, max_tokens=4).device == "cuda0"
    assert machine.loads == ["cuda0", "cuda0"]


@pytest.mark.parametrize(
    ("backends", "options", "line"),
    [
        ([], {}, None),
        ([], {"gpu_layers": 0}, None),
        ([], {"gpu_layers": 20}, "no GPU is available"),
        (["cuda"], {}, "no GPU is available"),
        (["cuda"], {"device": "cpu"}, None),
        (["cuda"], {"gpu_layers": 0, "projector_device": "cpu"}, None),
        (["cuda"], {"device": "cpu", "gpu_layers": 20}, "since the device is cpu"),
    ],
)
def test_one_line_says_when_an_expected_gpu_is_not_used(
    machine, monkeypatch, tiny_model, caplog, backends, options, line
):
    monkeypatch.setattr(devices, "gpus", list)
    monkeypatch.setattr(build, "gpu_backends", lambda: backends)
    with Captioner(tiny_model, threads=1, **options) as captioner:
        machine.now = 10**6
        assert captioner.caption(CAT, max_tokens=2).device == "cpu"
    assert [line in message for message in caplog.messages] == [True] * bool(line)
    assert machine.loads == ["cpu"]
