"""What the tuned engine is built for, on machines made of stand-in programs."""

import hashlib
import platform
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest
import tomli
from packaging.requirements import Requirement

from flb_edge.engine import build, installing
from patches.builder import backend, machine, source
from tests.support.helpers import ROOT, cli

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")

DRIVER = {"nvidia-smi": "echo 'GPU 0: NVIDIA GeForce RTX 4060'"}
BROKEN_DRIVER = {"nvidia-smi": "echo 'Failed to initialize NVML: GPU access blocked'; exit 9"}
TOOLKIT = {"nvcc": 'for last; do :; done; : > "$last"'}
NO_CUBLAS = {"nvcc": "echo 'cublas_v2.h: No such file or directory'; exit 1"}
COMPILER = {"c++": "echo 12.2"}
KERNELS = sorted(source.KERNELS.iterdir())
ORIN = "nvidia,p3768-0000+p3767-0005\0nvidia,tegra234\0"


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    for name in ("CXX", "CUDACXX", "CUDA_PATH", "CUDA_HOME", "CMAKE_ARGS"):
        monkeypatch.setenv(name, "")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(machine, "_BOARD", tmp_path / "board")
    monkeypatch.setattr(machine, "_USUAL_TOOLKIT", str(tmp_path / "cuda"))
    monkeypatch.setattr(runpy, "run_path", lambda path: vars(machine))

    def pretend(programs, board=""):
        (tmp_path / "board").write_text(board)
        for name, script in programs.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)

    return pretend


@pytest.mark.parametrize(
    ("programs", "board", "flags", "note"),
    [
        ({}, "", "", ""),
        ({}, "raspberrypi,5-model-b\0", "", ""),
        (TOOLKIT, "", "", ""),
        (TOOLKIT | BROKEN_DRIVER, "", "", ""),
        (DRIVER, "", "", "install the CUDA Toolkit"),
        (NO_CUBLAS | DRIVER, "", "", "lacks cuBLAS"),
        (TOOLKIT | DRIVER, "", "-DGGML_CUDA=ON", ""),
        ({}, ORIN, "", "JetPack"),
        ({"cuda/bin/nvcc": TOOLKIT["nvcc"]}, ORIN, "-DGGML_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=87", "8 GB"),
    ],
)
def test_cuda_needs_both_a_gpu_and_a_toolkit(pretend, programs, board, flags, note):
    pretend(programs, board)
    plan = machine.plan()
    assert (plan.backend, plan.environment()["CMAKE_ARGS"]) == ("cuda" if flags else "cpu", flags)
    assert plan.environment().get("CUDACXX", "").endswith("nvcc") == bool(flags)
    assert note in plan.note and bool(note) == bool(plan.note)


def test_apple_silicon_gets_metal(pretend, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    assert machine.plan().backend == "metal"


def test_the_users_flags_win(pretend, monkeypatch):
    pretend(TOOLKIT | DRIVER)
    monkeypatch.setenv("CMAKE_ARGS", "-DGGML_CUDA=OFF")
    assert machine.plan().environment()["CMAKE_ARGS"] == "-DGGML_CUDA=ON -DGGML_CUDA=OFF"


@pytest.mark.parametrize("programs", [{}, {"c++": "echo 'no developer tools were found'; exit 1"}])
def test_with_no_compiler_the_build_stops_before_any_download(pretend, programs):
    pretend(programs)
    with pytest.raises(SystemExit, match="apt install build-essential"):
        backend.get_requires_for_build_wheel()
    script = subprocess.run([sys.executable, machine.__file__], capture_output=True, text=True)
    assert (script.returncode, script.stderr.count("\n")) == (1, 1) and "C++ compiler" in script.stderr


def test_a_compiler_may_come_with_a_launcher(pretend, monkeypatch):
    pretend({"ccache": 'exec "$@"', "g++-13": "echo 13.1"})
    monkeypatch.setenv("CXX", "ccache g++-13")
    assert not machine.missing_compiler()


def test_the_version_follows_the_patches():
    """pip and make tell by the version that an installed engine is out of date."""
    text = "".join(path.read_text(encoding="utf-8") for path in (*source.PATCHES, *KERNELS))
    assert f"{source.UPSTREAM}+tuned.p{hashlib.sha256(text.encode()).hexdigest()[:8]}" == source.VERSION


def test_installing_flb_edge_keeps_the_tuned_engine():
    needed = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (engine,) = (each for each in map(Requirement, needed) if each.name == "llama-cpp-python")
    assert source.VERSION in engine.specifier and source.UPSTREAM in engine.specifier


def test_the_engines_archive_holds_all_that_its_build_needs(tmp_path, monkeypatch):
    monkeypatch.chdir(source.PROJECT)
    shutil.unpack_archive(tmp_path / backend.build_sdist(str(tmp_path)), tmp_path / "unpacked")
    (folder,) = (tmp_path / "unpacked").iterdir()
    code = "from builder.backend import source; print(source.VERSION, len(source.PATCHES))"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True)
    assert printed.split() == [source.VERSION, str(len(source.PATCHES))]
    assert sorted(path.name for path in (folder / "lanes").iterdir()) == [path.name for path in KERNELS]


@pytest.mark.parametrize(("version", "kind"), [(source.VERSION, "tuned"), (source.UPSTREAM, "stock")])
def test_doctor_names_the_engine_and_the_way_to_the_tuned_one(version, kind, monkeypatch):
    monkeypatch.setattr(build, "version", lambda name: version)
    rows = {line.split()[0]: line for line in cli("doctor").stdout.splitlines()}
    assert rows["engine"].split()[1:] == [f"{kind},", "llama-cpp-python", version]
    assert shlex.split(rows["install"])[-2:] == ["install", str(source.PROJECT)]


def test_the_advice_adds_a_gpu_and_keeps_one_that_the_user_chose(pretend):
    pretend(COMPILER | TOOLKIT | DRIVER)
    assert any("adds cuda" in note for note in installing.advise([]).notes)
    assert not any(installing.advise(["cuda"]).notes)
    assert installing.advise(["vulkan"]).command.startswith("CMAKE_ARGS=-DGGML_VULKAN=ON ")


def test_the_advice_on_windows_is_for_powershell(pretend, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(sys, "executable", r"C:\Users\Ann O'Neil\python.exe")
    monkeypatch.setattr(shutil, "which", lambda name: None)
    advice = installing.advise([])
    assert advice.command.startswith(r"& 'C:\Users\Ann O''Neil\python.exe' -m pip install '")
    assert "Visual Studio" in advice.notes[0]
