from contextlib import suppress

import gguf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flb_edge import FLBError
from flb_edge.engine.projector_file import read_projector


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("projector") / "mmproj.gguf"


def test_the_settings_are_those_that_the_gguf_package_reads(tiny_pair, smolvlm_files):
    for file in (tiny_pair[1], smolvlm_files.projector):
        fields = gguf.GGUFReader(file).fields.items()
        assert read_projector(file) == {key: f.contents() for key, f in fields if not key.startswith("GGUF.")}


@given(st.floats(0.001, 0.999))
def test_a_file_cut_anywhere_is_refused(tiny_pair, path, share):
    whole = tiny_pair[1].read_bytes()
    path.write_bytes(whole[: 4 + int(share**4 * (len(whole) - 40))])
    with pytest.raises(FLBError, match="cut off"):
        read_projector(path)


@given(st.integers(4, 2000), st.binary(min_size=1, max_size=8))
def test_damage_to_the_header_is_refused_or_read_and_never_fatal(tiny_pair, path, place, damage):
    whole = tiny_pair[1].read_bytes()
    path.write_bytes(whole[:place] + damage + whole[place + len(damage) :])
    with suppress(FLBError):
        assert read_projector(path)["clip.has_vision_encoder"]
