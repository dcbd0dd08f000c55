"""The package as users get it. Its dependencies are borrowed, since the engine takes minutes to build."""

import os
import re
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.support.helpers import NO_NETWORK, ROOT, at_startup


def run(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True, **options
    ).stdout


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX paths of a virtual environment")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_captions_with_the_network_off(source, tmp_path, shared, smolvlm_files):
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
    photo = shared / "formats/bicycles.png"
    caption = run(programs / "flb-edge", "caption", photo, "--model", "smolvlm-256m", **offline).lower()
    assert re.search(r"bicycle|bike", caption) and not re.search(r"\b(person|people|man|woman)\b", caption)
