"""What one caption must not spend time or memory on."""

import sys

import pytest

from flb_edge.engine import build
from tests.support.helpers import CAT, at_startup, run_cli

AT_THE_END = """
import sys
from flb_edge.engine.loaded_model import LoadedModel
close = LoadedModel.close
LoadedModel.close = lambda self: (print({}, file=sys.stderr), close(self))
"""


def at_the_end(expression, folder, *options):
    env = at_startup(folder, "import psutil" + AT_THE_END.format(expression))
    return run_cli("caption", CAT, "--model=smolvlm-256m", "--device=cpu", *options, env=env).stderr.split()


def test_slow_packages_stay_unloaded(smolvlm_files, tmp_path):
    loaded = set(at_the_end("*sys.modules", tmp_path, "--length=short"))
    assert "llama_cpp" in loaded
    assert not loaded & {"filelock", "gguf", "httpx2", "llguidance", "textblob", "torch"}


@pytest.mark.skipif(
    sys.platform != "linux" or not build.describe().startswith("tuned"),
    reason="needs the tuned engine on Linux",
)
def test_the_encoders_weights_have_left_memory_before_the_text_is_written(smolvlm_files, tmp_path):
    resident = "*(each.rss for each in psutil.Process().memory_maps() if each.path.endswith('mmproj.gguf'))"
    assert at_the_end(resident, tmp_path, "--length=short") == ["0"]
