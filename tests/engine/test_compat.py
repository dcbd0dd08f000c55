import re

import llama_cpp

from flb_edge.engine import compat
from tests.support.helpers import ROOT


def test_the_installed_version_is_the_one_that_was_checked():
    assert llama_cpp.__version__.partition("+")[0] == compat.VERSION, (
        "check each private name in flb_edge/engine/compat.py against this version, and then change VERSION"
    )
    assert f'"llama-cpp-python=={compat.VERSION}"' in (ROOT / "pyproject.toml").read_text()


def test_no_other_file_touches_a_private_name():
    private = re.compile(r"(llama|llama_cpp|llama_chat_format|grammar)\._[a-z]|\b_internals\b")
    found = [
        path.name for path in (ROOT / "flb_edge").rglob("*.py") if private.search(path.read_text("utf-8"))
    ]
    assert found == ["compat.py"]
