"""The arithmetic of placement, on made-up GPUs. test_offloading.py has a real device."""

from types import SimpleNamespace

import llama_cpp
import psutil
import pytest

from flb_edge import Captioner, FLBError
from flb_edge.engine import devices
from flb_edge.engine.context import count_layers
from flb_edge.engine.devices import Gpu
from flb_edge.errors import EngineError
from flb_edge.runtime import placement
from flb_edge.runtime.device_options import DeviceOptions
from tests.support.helpers import CAT

MIB = 2**20


def gpu(free, name="cuda0", is_integrated=False):
    return Gpu(name, "pretend", free * MIB, 2**36, is_integrated)


def sized(mebibytes):
    return SimpleNamespace(stat=lambda: SimpleNamespace(st_size=mebibytes * MIB))


@pytest.fixture
def place(monkeypatch):
    """For a model of 4,000 MiB in 32 layers, with a projector of 600."""

    def run(*gpus, system=64000, **options):
        monkeypatch.setattr(devices, "gpus", lambda: list(gpus))
        monkeypatch.setattr(placement, "count_layers", lambda _: 32)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=system * MIB))
        files = SimpleNamespace(model=sized(4000), projector=sized(600), size=4600 * MIB)
        found = placement.place(files, DeviceOptions(**{"device": "gpu"} | options))
        return [each.name for each in found.gpus], found.layers, found.projector_on_gpu

    return run


@pytest.mark.parametrize(
    ("free", "options", "layers", "projector"),
    [
        (6136, {}, -1, True),  # 4000 + 600 + 512 of buffers + 1024 of margin
        (6135, {}, -1, False),
        (8000, {"projector_device": "cpu"}, -1, False),
        (5600, {"projector_device": "gpu"}, -1, True),
        (4600, {"gpu_layers": 999}, 999, False),
        (3136, {"gpu_layers": 8}, 8, True),
        (3135, {"gpu_layers": 8}, 8, False),
        (1200, {"gpu_layers": 0}, 0, True),
    ],
)
def test_what_fits(place, free, options, layers, projector):
    assert place(gpu(free), **options) == (["cuda0"], layers, projector)


@pytest.mark.parametrize(
    ("free", "options", "needed"),
    [
        (5535, {}, 5536),
        (0, {}, 5536),
        (2000, {"gpu_layers": 16}, 2512),
        (2000, {"gpu_layers": 8, "projector_device": "gpu"}, 2112),
        (1000, {"gpu_layers": 0}, 1112),
    ],
)
def test_what_does_not(place, free, options, needed):
    with pytest.raises(EngineError, match=f"cuda0 has {free} MiB free and the model needs {needed}$"):
        place(gpu(free), **options)


def test_only_discrete_gpus_of_one_back_end_add_up(place):
    assert place(gpu(4000), gpu(4000, "cuda1"), gpu(4000, "vulkan0")) == (["cuda0", "cuda1"], -1, True)
    assert place(gpu(30000, "vulkan0", True), gpu(8000, "vulkan1"))[0] == ["vulkan1"]
    with pytest.raises(EngineError, match="vulkan1 has 2000"):
        place(gpu(30000, "vulkan0", True), gpu(2000, "vulkan1"))


@pytest.mark.parametrize("options", [{}, {"projector_device": "cpu"}, {"gpu_layers": 4}])
def test_an_integrated_gpu_shares_its_memory_with_what_stays_on_the_cpu(place, options):
    assert place(gpu(30000, is_integrated=True), system=6136, **options)[0] == ["cuda0"]
    with pytest.raises(EngineError, match="the system has 5000 MiB"):
        place(gpu(30000, is_integrated=True), system=5000, **options)


@pytest.mark.parametrize(("is_integrated", "mode"), [(False, "MMAP"), (True, "NONE")])
def test_weights_are_not_mapped_for_an_integrated_gpu(monkeypatch, tiny_model, is_integrated, mode):
    monkeypatch.setattr(devices, "gpus", lambda: [gpu(8000, is_integrated=is_integrated)])
    with Captioner(tiny_model, threads=1) as captioner:
        assert captioner.device == "cuda0"
        assert captioner._session.model.llama.model_params.load_mode == getattr(
            llama_cpp, f"LLAMA_LOAD_MODE_{mode}"
        )


def test_a_full_gpu_falls_back_unless_it_was_demanded(monkeypatch, tiny_model, caplog):
    monkeypatch.setattr(devices, "gpus", lambda: [gpu(10)])
    with Captioner(tiny_model, threads=1) as captioner:
        assert captioner.caption(CAT).device == "cpu"
    assert len(caplog.messages) == 1 and "10 MiB free" in caplog.text
    with pytest.raises(FLBError, match="10 MiB free"):
        Captioner(tiny_model, device="gpu")


def test_layers_are_counted_as_the_engine_counts_them(tiny_model):
    assert count_layers(tiny_model) == 3
