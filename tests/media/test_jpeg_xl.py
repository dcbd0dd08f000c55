import pillow_jxl  # noqa: F401
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from flb_edge import FLBError, load_image
from flb_edge.collection.embedded import read_embedded
from flb_edge.media import jpeg_xl
from tests.media.test_images import saved
from tests.support.media import SCENES, distance

XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" dc:description="Mine"/></rdf:RDF></x:xmpmeta>"""


def test_a_real_file_shows_the_same_as_its_reference(shared):
    assert distance(*(load_image(shared / f"formats/bicycles.{end}") for end in ("jxl", "png"))) < 1


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA"])
@pytest.mark.parametrize("compressed", [False, True])
def test_pixels_and_metadata(tmp_path, mode, compressed):
    picture, exif = SCENES[0].convert(mode), Image.Exif()
    exif[274], exif[315] = 6, "Ann"  # in JPEG XL, only the picture's own header turns it
    picture.save(
        path := tmp_path / "a.jxl",
        lossless=True,
        effort=1,
        exif=exif.tobytes(),
        xmp=XMP,
        compress_metadata=compressed,
    )
    assert distance(load_image(path), picture.convert("RGB")) < 1 and load_image(path).size == (160, 120)
    own = read_embedded(str(path))
    assert (own.descriptions, own.packet.texts("dc:creator")) == (["Mine"], ["Ann"])


def test_a_repacked_jpeg_is_turned_once(tmp_path):
    (exif := Image.Exif())[274] = 6
    SCENES[0].save(jpeg := tmp_path / "a.jpg", exif=exif)
    assert (
        load_image(saved(Image.open(jpeg), "JXL", lossless_jpeg=True)).tobytes() == load_image(jpeg).tobytes()
    )


@given(
    st.sampled_from([8, 30, 64, 90, 256, 600]),
    st.sampled_from([1, 1.2, 4 / 3, 1.5, 16 / 9, 1.25, 2, 0.7]),
    st.booleans(),
)
def test_the_size_in_the_header(height, ratio, use_container):
    size = (int(height * ratio), height)
    assert jpeg_xl.size(saved(Image.new("L", size), "JXL", effort=1, use_container=use_container)) == size


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\xff\x0a" + (0b110 | 99_999 << 3 | 1 << 33).to_bytes(10, "little"), "100000x100000"),
        (None, "damaged"),
    ],
)
def test_bad_files(data, cause):
    with pytest.raises(FLBError, match=cause):
        load_image(data or saved(SCENES[0], "JXL")[:500])
