"""The package as users get it. The quick test borrows its dependencies, since the engine builds slowly."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.helpers import CAT, COFFEE, NO_NETWORK, ROOT, at_startup

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX paths of a virtual environment")


def run(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True, **options
    ).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_captions_with_the_network_off(source, tmp_path, smolvlm_files):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    venv.create(tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )
    pip, alone = (programs / "python", "-m", "pip"), ("--no-deps", "--no-build-isolation", "--no-index")
    if source == "wheel":
        run(*pip, "wheel", *alone, ROOT, "-w", tmp_path, cwd=tmp_path)
    package = next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}")
    run(*pip, "install", *alone, "--ignore-installed", package, cwd=tmp_path)

    offline = {"cwd": tmp_path, "env": os.environ | at_startup(tmp_path, NO_NETWORK)}
    assert str(tmp_path) in run(
        programs / "python", "-c", "import flb_edge; print(flb_edge.__file__)", **offline
    )
    caption = run(programs / "flb-edge", "caption", COFFEE, "--model", "smolvlm-256m", **offline).lower()
    assert re.search(r"cup|coffee", caption) and not re.search(r"\b(person|people|man|woman)\b", caption)
    advice = re.search(r"^install .*", run(programs / "flb-edge", "doctor", **offline), re.MULTILINE)
    patches = Path(shlex.split(advice[0])[-1])
    assert (
        tmp_path in patches.parents and (patches / "pyproject.toml").exists() and any(patches.glob("*.patch"))
    )


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_one_command_installs_the_tuned_engine_with_one_compile(source, tmp_path, smolvlm_files):
    if source == "wheel":
        for kind, project in (("--wheel", ROOT), ("--sdist", ROOT / "patches")):
            run(sys.executable, "-m", "build", kind, "--outdir", tmp_path / "dist", project, cwd=tmp_path)
        package, engine = sorted((tmp_path / "dist").iterdir())
    else:
        package, engine = f"git+{ROOT.as_uri()}", f"git+{ROOT.as_uri()}#subdirectory=patches"
    venv.create(tmp_path / "venv", with_pip=True)
    pip, flb_edge = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/flb-edge"
    log = run(pip, "install", "--no-cache-dir", package, engine, cwd=tmp_path)
    assert len(re.findall(r"Created wheel for llama.cpp.python", log)) == 1
    run(pip, "install", "--upgrade", package, cwd=tmp_path)
    assert re.search(r"^engine +tuned", run(flb_edge, "doctor", cwd=tmp_path), re.MULTILINE)
    assert re.search(r"\b(cat|kitten)", run(flb_edge, "caption", CAT, "--model=smolvlm-256m", cwd=tmp_path))
