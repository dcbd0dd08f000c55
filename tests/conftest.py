import os
import signal

import hypothesis
import pytest

from flb_edge import Captioner, FLBError
from flb_edge.store.resolve import resolve_model
from tests.support import tiny_llava
from tests.support.helpers import ROOT

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None
)
hypothesis.settings.load_profile("seeded")
# A shell starts a background job with SIGINT ignored, and the tests' own processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def own_store(request):
    """Kept between runs, and apart from the user's."""
    os.environ["FLB_EDGE_HOME"] = str(request.config.cache.mkdir("store"))


@pytest.fixture
def empty_store(tmp_path, monkeypatch):
    monkeypatch.setenv("FLB_EDGE_HOME", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not (folder / "formats").is_dir():
        pytest.skip("needs the data in ../shared, which is not part of the repository")
    return folder


@pytest.fixture(scope="session")
def smolvlm_files(own_store):
    try:
        return resolve_model("smolvlm-256m")
    except FLBError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"needs the real model: {error}")


@pytest.fixture(scope="session")
def smolvlm(smolvlm_files):
    """The real model. It encodes each picture only once, since that is most of a test's time."""
    seen = {}
    with Captioner(smolvlm_files) as captioner:
        remember = lambda key, encode: seen[key] if key in seen else seen.setdefault(key, encode())  # noqa: E731
        captioner._session.model.prompts.projector.remember = remember
        yield captioner


@pytest.fixture(scope="session")
def tiny_pair(tmp_path_factory):
    return tiny_llava.write_pair(tmp_path_factory.mktemp("tiny") / "Hüttner モデル")


@pytest.fixture(scope="session")
def tiny_model(tiny_pair):
    return tiny_pair[0]


@pytest.fixture
def tiny(tiny_model):
    with Captioner(tiny_model, threads=1) as captioner:
        yield captioner
