"""RAW files and clips in a folder."""

import shutil

import pytest
from PIL import ExifTags, Image

from flb_edge.collection.packet import Packet
from flb_edge.runtime import batching
from tests.collection.test_folders import contents, summary
from tests.collection.test_xmp import DARKTABLE, version_1
from tests.media.test_jpeg_xl import XMP
from tests.support.helpers import cli, json_lines
from tests.support.media import write_clip, write_raw

IDENTIFIER = "8C6B1F0E-52A1-4D6B-9A55-0C1F6E2D7B34"


@pytest.fixture
def looked_at(monkeypatch):
    names, read = [], batching.read
    monkeypatch.setattr(batching, "read", lambda path: names.append(path[-5:]) or read(path))
    return names


def exif(**tags):
    made = Image.Exif()
    made.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in tags.items()})
    made[ExifTags.IFD.Exif] = made.get_ifd(ExifTags.IFD.Exif)
    return made


def described(path):
    return Packet(path.read_bytes()).texts("dc:description")


@pytest.mark.parametrize(("second", "expected"), [("00", ["a.jpg"]), ("01", ["a.NEF", "a.jpg"])])
def test_a_raw_file_and_its_jpeg_are_captioned_once(caption, add, album, looked_at, second, expected):
    add("a.jpg", exif=exif(DateTimeOriginal="2020:01:02 03:04:00"))
    write_raw(album / "a.NEF", tags=[(36867, "s", 0, f"2020:01:02 03:04:{second}")])
    assert summary(caption("--write", "xmp")) == "2 done, 0 skipped, 0 failed" and looked_at == expected
    assert described(album / "a.xmp") and described(album / "a.jpg.xmp")
    assert len(expected) == 2 or described(album / "a.xmp") == described(album / "a.jpg.xmp")
    assert Packet((album / "a.xmp").read_bytes()).texts("photoshop:SidecarForExtension") == ["NEF"]
    before = contents(album)
    assert summary(caption("--write", "xmp")) == "0 done, 2 skipped, 0 failed" and contents(album) == before


@pytest.mark.parametrize(
    ("note", "identifier", "seconds", "is_one"),
    [
        (IDENTIFIER, IDENTIFIER, 3, True),
        (IDENTIFIER, "other", 3, False),
        ("", "", 3, True),
        ("", "", 9, False),
    ],
)
def test_a_live_photo_is_one_shot(caption, add, album, looked_at, note, identifier, seconds, is_one):
    from pillow_heif import from_pillow

    tags = exif(MakerNote=f"Apple iOS\0{note}".encode()) if note else exif(ISOSpeed=1)
    from_pillow(Image.new("RGB", (64, 64), "red")).save(album / "a.HEIC", exif=tags.tobytes())
    tags, flags = {"com.apple.quicktime.content.identifier": identifier}, {"movflags": "use_metadata_tags"}
    write_clip(album / "a.MOV", seconds=seconds, tags=tags, container_options=flags)
    assert summary(caption("--write", "xmp")) == "2 done, 0 skipped, 0 failed"
    assert len(looked_at) == 2 - is_one and described(album / "a.MOV.xmp") and described(album / "a.HEIC.xmp")
    both, one = "2 done, 0 skipped, 0 failed", "1 done, 0 skipped, 0 failed; passed over 1 video"
    assert summary(caption("--write", "txt")) == (both if is_one else one)
    assert summary(caption("--write", "txt")) == "0 done, 2 skipped, 0 failed"


def test_a_shot_stays_in_one_shard(caption, add, album, looked_at):
    for name in "abcd":
        add(f"{name}.jpg"), write_raw(album / f"{name}.CR2")
    shares = [json_lines(caption("--json", "--shard", f"{k}/3").stdout) for k in (1, 2, 3)]
    assert sum(map(len, shares)) == 8 and sorted(looked_at) == [f"{name}.jpg" for name in "abcd"]


def test_a_raw_file_does_not_fail_with_its_damaged_jpeg(caption, add, album):
    write_raw(album / "a.NEF")
    (jpeg := add("a.jpg")).write_bytes(jpeg.read_bytes()[:-300])
    assert summary(caption("--write", "xmp")) == "1 done, 0 skipped, 1 failed" and described(album / "a.xmp")


@pytest.mark.parametrize(
    ("files", "targets"),
    [
        ("a.NEF", "a.xmp"),
        ("a.NEF a.NEF.xmp", "a.NEF.xmp"),
        ("a.NEF a.NEF.xmp a.xmp", "a.NEF.xmp"),
        ("a.NEF a.dng", "a.xmp a.dng.xmp"),
        ("a.CR2 a.NEF", "a.CR2.xmp a.NEF.xmp"),
        ("a.mp4", "a.mp4.xmp"),
        ("a.mp4 a.xmp", "a.xmp"),
        ("a.jpg a.mp4 a.xmp", "a.xmp a.mp4.xmp"),
    ],
)
def test_which_sidecar_each_gets(caption, add, album, files, targets):
    makers = {"xmp": lambda path: path.write_text(DARKTABLE), "mp4": write_clip, "jpg": add}
    for name in files.split():
        makers.get(name[-3:], write_raw)(album / name)
    assert caption("--write", "xmp").exit_code == 0
    assert {path.name for path in album.glob("*.xmp") if described(path)} == set(targets.split())
    assert all(b"00ff" in (album / name).read_bytes() for name in files.split() if name.endswith("xmp"))
    assert summary(caption("--write", "xmp")).startswith("0 done")


def test_a_raw_files_sidecar_does_not_hide_the_caption_inside_its_jpeg(caption, add, album):
    add("a.jpg", xmp=XMP), write_raw(album / "a.NEF")
    assert summary(caption("--write", "xmp")) == "1 done, 1 skipped, 0 failed"
    assert [path.name for path in album.glob("*.xmp")] == ["a.NEF.xmp"]


def test_captions_inside_raw_files_and_clips_stay(caption, album):
    write_raw(album / "a.NEF", tags=[(700, "B", len(XMP), XMP)])
    write_raw(album / "b.NEF", tags=[(270, "s", 0, "Mine")])
    write_clip(album / "c.mp4", tags={"description": "Mine"})
    write_raw(album / "d.dng", tags=[(270, "s", 0, r"DCIM\100MEDIA\DJI_0001.DNG"), (315, "s", 0, "Ann")])
    assert summary(caption("--write", "xmp")) == "1 done, 3 skipped, 0 failed"
    assert Packet((album / "d.xmp").read_bytes()).texts("dc:creator") == ["Ann"]


def test_the_first_releases_caption_in_a_raw_files_sidecar_still_reaches_the_jpeg(caption, add, album):
    add("a.jpg"), write_raw(album / "a.CR2"), version_1("of_raw_file", album / "a.xmp")
    assert summary(caption("--write", "xmp")) == "0 done, 0 skipped, 0 failed, 2 repaired"
    assert described(album / "a.jpg.xmp") == described(album / "a.xmp") != []


def test_a_mixed_folder_does_not_fail(caption, add, album):
    add("a.jpg"), write_clip(album / "b.mts"), write_raw(album / "c.raw")
    shutil.copyfile(album / "b.mts", album / "b.m2ts")
    for name in ("go.mod", "index.mts", "sound.raw", "wifi.cap"):
        (album / name).write_text("Something else.")
    assert summary(caption("--write", "txt")) == "3 done, 0 skipped, 0 failed; passed over 1 video"
    result = caption("--write", "jsonl")  # its loader would fail on them
    assert result.exit_code == 0 and summary(result).startswith("1 done, 0 skipped, 0 failed; passed over")


def test_a_picture_that_is_too_small_fails_before_a_model_is_loaded(album):
    Image.new("RGB", (1, 1)).save(album / "a.png")
    result = cli("caption", album, "--write", "xmp", "--model", "none.gguf")
    assert "too small" in result.stderr and summary(result) == "0 done, 0 skipped, 1 failed"
