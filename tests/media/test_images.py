import io
import multiprocessing
import re
import struct
import subprocess
import sys
import threading
import time
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, TiffImagePlugin

from flb_edge import FLBError, load_image
from flb_edge.media.images import load_media
from tests.support.helpers import CAT


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


@pytest.fixture
def formats(shared):
    return shared / "formats"


def test_every_kind_of_source_gives_the_same_pixels():
    with CAT.open("rb") as file:
        sources = [CAT, str(CAT), CAT.read_bytes(), file, Image.open(CAT)]
        assert len({load_image(source).tobytes() for source in sources}) == 1


@pytest.mark.parametrize("tag", range(9))
def test_exif_rotation(formats, tag):
    image = load_image(formats / f"exif_portrait_{tag}.jpg")
    assert image.size == (1200, 1800)
    assert distance(image, load_image(formats / "exif_portrait_1.jpg")) < 3
    assert load_image(image).size == (1200, 1800)  # never turned twice


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("bicycles.png", (1024, 631)),
        ("kimono_rotate90.avif", (722, 1024)),
        ("fox_10bit_mono_odd.avif", (1203, 799)),
        ("cat_progressive.jpg", (320, 240)),
        ("rgb_16bit.tiff", (157, 151)),
        ("animated.webp", (200, 200)),
        ("lossy_alpha.webp", (100, 100)),
        ("cmyk.jpg", (600, 397)),
        ("arrow_rotated.heic", (3024, 4032)),
        ("denali.webp", (600, 315)),
        *[
            (f"pngsuite_{n}.png", (32, 32))
            for n in ("basn0g16", "tbwn0g16", "basn4a08", "basn6a16", "tbbn3p08")
        ],
    ],
)
def test_awkward_files_load_upright_and_unclipped(formats, name, size):
    image = load_image(formats / name)
    assert (image.mode, image.size) == ("RGB", size)
    assert 30 < np.mean(image) < 245


def test_awkward_files_have_the_right_content(formats):
    kimono = load_image(formats / "kimono.jpg")
    assert distance(load_image(formats / "kimono.avif"), kimono) < 8
    assert distance(load_image(formats / "kimono_rotate90.avif"), kimono) < 8
    red, _, blue = np.mean(load_image(formats / "cmyk.jpg"), axis=(0, 1))
    assert blue > red + 30
    assert len(np.unique(load_image(formats / "pngsuite_basn0g16.png"))) > 100
    assert set(np.unique(load_image(formats / "pngsuite_basn0g01.png"))) == {0, 255}
    for name in ("plum_alpha.png", "pngsuite_tbwn0g16.png", "pngsuite_tbbn3p08.png"):
        assert load_image(formats / name).getpixel((0, 0)) == (255, 255, 255)
    assert load_image(formats / "animated.gif").size == (1000, 1000)
    assert load_image((formats / "pug_multi.heic").read_bytes()).mode == "RGB"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("plum_alpha.avif", "AVIF"), ("pngsuite_s01n3p01.png", "too small")],
)
def test_awkward_files_that_are_refused(formats, name, cause):
    with pytest.raises(FLBError, match=cause):
        load_image(formats / name)


def test_heic_without_its_extra_names_the_extra(formats, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(FLBError, match=r"flb-edge\[heic\]"):
        load_image(formats / "pug_multi.heic")


@pytest.mark.slow
def test_a_200_megapixel_phone_photo_is_captioned_in_portrait(formats, smolvlm):
    image = load_image(formats / "200MP.heic", max_side=2048)
    assert image.size == (1536, 2048)
    assert len(smolvlm.caption(image, length="short").text.split()) > 3


def test_what_lies_under_transparent_pixels_is_not_seen():
    noise = np.random.default_rng(0).integers(256, size=(16, 16, 4), dtype=np.uint8)
    noise[..., 3] = 0
    assert np.all(np.asarray(load_image(saved(Image.fromarray(noise)))) == 255)


@pytest.mark.parametrize(("dtype", "format"), [("<u2", "PNG"), (">u2", "TIFF")])
def test_16_bit_grey_equals_8_bit(dtype, format):
    grey = Image.open(CAT).convert("L")
    deep = Image.fromarray((np.asarray(grey, np.uint16) * 257).astype(dtype))
    assert load_image(saved(deep, format)).tobytes() == grey.convert("RGB").tobytes()


def claiming_to_be(width, height):
    png = saved(Image.new("1", (8, 8)))
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not an image"),
        (saved(Image.open(CAT), "JPEG")[:9000], "truncated"),
        (saved(Image.new("RGB", (1093, 5))), "too small"),
        (claiming_to_be(16_000, 16_000), "250 megapixels"),
        (claiming_to_be(10**6, 10**6), "250 megapixels"),
    ],
    ids=range(6),
)
def test_bad_files_name_their_fault(data, cause):
    limit = Image.MAX_IMAGE_PIXELS
    with pytest.raises(FLBError, match=cause):
        load_image(data)
    assert limit == Image.MAX_IMAGE_PIXELS


@given(
    st.sampled_from(["PNG", "JPEG", "WEBP", "GIF", "BMP"]),
    st.integers(0, 10**6),
    st.binary(min_size=1, max_size=4),
)
def test_a_damaged_file_gives_a_picture_or_one_line(format, place, damage):
    data = saved(Image.open(CAT).resize((24, 24)), format)
    place %= len(data)
    try:
        assert load_image(data[:place] + damage + data[place + len(damage) :], max_side=64).mode == "RGB"
    except FLBError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize("name", ["a.mp4", "a.NEF"])
def test_a_photo_under_another_kinds_name_is_still_a_photo(tmp_path, name):
    (tmp_path / name).write_bytes(CAT.read_bytes())
    assert load_image(tmp_path / name) == load_image(CAT)


def test_a_tiff_that_begins_with_a_thumbnail_gives_its_picture():
    file = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(file) as pages:
        for size, is_thumbnail in (((16, 12), 1), ((160, 120), 0)):
            Image.open(CAT).resize(size).save(pages, "TIFF", tiffinfo={254: is_thumbnail})
            pages.newFrame()
    assert load_image(file.getvalue()).size == (160, 120)


def test_a_real_jpeg_without_its_end_marker(shared, formats):
    whole = load_image(formats / "exif_portrait_1.jpg")
    assert load_image(shared / "media/no-end-marker.jpg").tobytes() == whole.tobytes()


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("restarts", [0, 1])
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_picture(mode, progressive, restarts):
    picture = Image.merge(mode, (Image.open(CAT).resize((64, 48)).split() * 2)[: len(mode)])
    data = saved(picture, "JPEG", quality=90, progressive=progressive, restart_marker_blocks=restarts)
    whole = load_image(data).tobytes()
    for damaged in (data[:-1], data[:-2], data[:-2] + bytes(100)):
        assert load_image(damaged).tobytes() == whole
    markers = [found.start() for found in re.finditer(rb"\xff[\xc4\xd0-\xd7\xda]", data)]
    for cut in (*markers[-30:], *range(len(data) // 2, len(data) - 8, 41)):
        with pytest.raises(FLBError):
            load_image(data[:cut])
    with pytest.raises(FLBError):
        load_image(data[: len(data) // 2] + bytes(16))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_reading_reserves_no_more_memory_than_the_file_needs():
    program = f"""
import resource, psutil
from flb_edge.media.images import load_image
limit = psutil.Process().memory_info().vms + 2**28
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
with open({str(CAT)!r}, "rb") as file:
    assert load_image(file.name).size == load_image(file).size
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_process_that_is_forked_while_a_thread_reads_can_read():
    is_reading = threading.Event()

    class Slow(io.BytesIO):
        def read(self, size):
            is_reading.set()
            time.sleep(0.05)
            return super().read(size)

    (reader := threading.Thread(target=load_image, args=[Slow(CAT.read_bytes())])).start()
    is_reading.wait()
    (child := multiprocessing.get_context("fork").Process(target=load_image, args=[CAT], daemon=True)).start()
    child.join(20), reader.join()
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("size", "expected"),
    [((4032, 3024), (1512, 2016)), ((6000, 4000), (1365, 2048)), ((3264, 2448), (1536, 2048))],
)
def test_a_large_jpeg_is_decoded_smaller_and_looks_the_same(size, expected):
    (exif := Image.Exif())[0x0112] = 6
    data = saved(Image.open(CAT).resize(size), "JPEG", exif=exif)
    small, whole = load_image(data, max_side=2048), load_image(data)
    assert (small.size, whole.size) == (expected, size[::-1])
    assert distance(small, whole.resize(expected)) < 1
    assert load_image(data[:-2], max_side=2048) == small  # with no end marker


def test_only_a_picture_that_needs_no_change_goes_uncopied():
    seen, turned = load_image(CAT), load_image(CAT)
    turned.getexif()[0x0112] = 6
    assert load_media(seen, copy=False) is seen and load_media(seen) is not seen
    assert load_media(seen, max_side=100, copy=False).width == 100
    assert load_media(turned, copy=False).size == seen.size[::-1]
    assert load_media(seen.convert("L"), copy=False).mode == "RGB"
