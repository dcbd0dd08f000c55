from types import SimpleNamespace

import pytest

from flb_edge import Captioner, FLBError
from flb_edge.engine import devices
from flb_edge.engine.devices import CPU, Gpu, Placement
from flb_edge.engine.projector import Projector
from flb_edge.engine.threads import cgroup_quota
from flb_edge.errors import EngineError
from flb_edge.options import DeviceOptions
from tests.support.helpers import CAT

MIB = 2**20


def sized(mebibytes):
    return SimpleNamespace(stat=lambda: SimpleNamespace(st_size=mebibytes * MIB))


def pretend_gpu(monkeypatch, free):
    monkeypatch.setattr(devices, "gpus", lambda: [Gpu("cuda0", "pretend", free * MIB, 8192 * MIB)])


@pytest.mark.parametrize(
    ("free", "options", "expected"),
    [
        (8000, {}, Placement("cuda0", -1, True)),
        (8000, {"device": "cpu"}, CPU),
        (8000, {"projector_device": "cpu"}, Placement("cuda0", -1, False)),
        (4600, {}, Placement("cuda0", -1, False)),
        (2000, {"gpu_layers": 8}, Placement("cuda0", 8, True)),
    ],
)
def test_placement(monkeypatch, free, options, expected):
    pretend_gpu(monkeypatch, free)
    files = SimpleNamespace(model=sized(4000), projector=sized(600))
    assert devices.place(files, DeviceOptions(**options)) == expected


def test_a_full_gpu_falls_back_unless_it_was_demanded(monkeypatch, tiny_model, caplog):
    pretend_gpu(monkeypatch, free=10)
    with Captioner(tiny_model) as captioner:
        assert captioner.caption(CAT).device == "cpu"
    assert "10 MiB free" in caplog.text
    with pytest.raises(FLBError, match="10 MiB free"):
        Captioner(tiny_model, device="gpu")


def test_the_library_falls_back_when_the_gpu_fails_during_a_caption(monkeypatch, tiny_model, tiny):
    expected, encode = tiny.caption(CAT).text, Projector.encode
    pretend_gpu(monkeypatch, free=8000)

    def fail_once(*arguments):
        monkeypatch.setattr(Projector, "encode", encode)
        raise EngineError("out of memory")

    with Captioner(tiny_model, threads=1) as captioner:
        assert captioner.device == "cuda0"
        monkeypatch.setattr(Projector, "encode", fail_once)
        caption = captioner.caption(CAT)
    assert (caption.text, caption.device) == (expected, "cpu")


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000"}, None),
        ({"cpu.max": "250000 100000"}, 2),
        ({"a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_container_quotas(tmp_path, files, cores):
    for name, text in (files | {"member": "0::/a/b"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cgroup_quota(tmp_path, tmp_path / "member") == cores
