import multiprocessing
import sys

import pytest
from PIL import Image, ImageOps

from flb_edge import FLBError, load_image
from flb_edge.media.images import count_pixels
from tests.support.media import SCENES, distance, write_raw


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("preview_side", "scene", "side"), [(32, 0, 160), (200, 1, 200)])
def test_a_large_preview_is_used_and_a_small_one_is_not(tmp_path, orientation, preview_side, scene, side):
    image, expected = (
        load_image(write_raw(tmp_path / "a.dng", orientation, preview_side)),
        SCENES[scene].copy(),
    )
    expected.getexif()[274] = orientation
    expected = ImageOps.exif_transpose(expected)
    assert max(image.size) == side and (image.width > image.height) == (orientation < 5)
    assert distance(*(ImageOps.equalize(picture.convert("L")) for picture in (image, expected))) < 15


@pytest.mark.parametrize(
    ("name", "size"),
    [("nikon-d2h.nef", (1241, 824)), ("canon-6d.dng", (1024, 683)), ("kodak-dc120.kdc", (651, 488))],
)
def test_real_files_by_path_or_as_bytes_but_never_from_their_thumbnail(shared, name, size):
    path = shared / "media" / name
    assert load_image(path).size == load_image(path.read_bytes()).size == size
    with pytest.raises(FLBError, match="only the thumbnail"):
        load_image(Image.open(path))


@pytest.mark.parametrize("name", ["nikon-d2h.nef", "kodak-dc120.kdc"])
def test_a_half_copied_file_is_refused(shared, name):
    data = (shared / "media" / name).read_bytes()
    with pytest.raises(FLBError, match="damaged"):
        load_image(data[: len(data) // 2])


def test_the_sensor_counts_towards_the_servers_limit(tmp_path):
    assert count_pixels(write_raw(tmp_path / "a.dng").read_bytes()) == 320 * 240


def test_without_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    with pytest.raises(FLBError, match=r"flb-edge\[raw\]"):
        load_image(write_raw(tmp_path / "a.tif"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_process_that_is_forked_after_developing_can_develop(tmp_path):
    load_image(path := write_raw(tmp_path / "a.dng"))
    (
        child := multiprocessing.get_context("fork").Process(target=load_image, args=[path], daemon=True)
    ).start()
    child.join(20)
    assert child.exitcode == 0
