"""--write embedded, read back by ExifTool and Pillow."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest
from PIL import Image
from pillow_heif import from_pillow

from flb_edge import InputError, load_image
from flb_edge.collection.embedding.exiftool import ExifTool
from flb_edge.collection.embedding.writer import EmbeddedWriter
from flb_edge.collection.walk import Photo
from flb_edge.collection.write_options import WriteOptions
from flb_edge.results import Caption, CheckedObject
from tests.collection.test_folders import contents, posix_only, summary
from tests.collection.test_xmp import DARKTABLE, TEXT, exiftool, tagged, tags, write
from tests.support.helpers import ROOT, assert_one_line
from tests.support.media import SCENES, write_clip, write_raw

pytestmark = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs ExifTool")


def embed(*photos, text=TEXT, objects=("dog", "tree"), model="m1", **options):
    caption = Caption(
        text, "stop", model, "grounded", "cpu", 1, 1, tuple(CheckedObject(o, 1) for o in objects)
    )
    with closing(EmbeddedWriter(WriteOptions("embedded", **options), model)) as writer:
        return [writer.write(Photo(str(photo.parent), photo.name), caption) for photo in photos]


def every_tag(*paths):
    return json.loads(exiftool("-json", "-G1", "-a", "--System:all", *paths))


@pytest.fixture
def one_of_each(add, album):
    from_pillow(SCENES[1]).save(album / "d.heic", xmp=None, exif=None)
    return [add("a.jpg"), add("b.png"), add("c.tif"), album / "d.heic", write_raw(album / "e.dng")]


def test_each_format_gains_our_fields_and_keeps_its_own(one_of_each, album):
    fields = (
        "-XMP:Rating=4",
        "-XMP:Subject=2020",
        "-XMP:Subject=Dog",
        "-Artist=Ann",
        "-XMP-dc:Title-de=Hund",
    )
    exiftool("-overwrite_original", *fields, *one_of_each)
    for path in one_of_each:
        path.chmod(0o640), os.utime(path, (10**9, 10**9))
    pixels, before = [load_image(path) for path in one_of_each], every_tag(*one_of_each)
    assert all(embed(*one_of_each, alt_text=True))
    for path, image, old, new in zip(one_of_each, pixels, before, every_tag(*one_of_each), strict=True):
        assert new["XMP-dc:Description"] == new["XMP-iptcCore:AltTextAccessibility"] == TEXT
        assert new["XMP-dc:Subject"] == new["XMP-lr:HierarchicalSubject"] == [2020, "Dog", "tree"]
        changed = {tag.partition(":")[2] for tag in old if old[tag] != new.get(tag)}
        assert changed <= {"Subject", "StripOffsets", "PreviewImageStart", "MediaDataSize", "MediaData"}
        assert load_image(path).tobytes() == image.tobytes()
        assert (path.stat().st_mtime, path.stat().st_mode & 0o777 if os.name == "posix" else 0o640) == (
            10**9,
            0o640,
        )
    assert sorted(album.iterdir()) == one_of_each and not any(embed(*one_of_each))


@pytest.mark.parametrize("fault", ["image data", "Artist"])
def test_a_copy_that_differs_is_never_put_in_place(one_of_each, album, monkeypatch, fault):
    exiftool("-overwrite_original", "-EXIF:Artist=Annabel", *one_of_each)
    before, changed = contents(album), ExifTool.changed

    def spoil(self, path, assignments):
        data = changed(self, path, assignments)
        if fault == "Artist":
            return data.replace(b"Annabel", b"Annabal")
        place = data.index(path.read_bytes()[path.stat().st_size * 2 // 3 :][:16])
        return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]

    monkeypatch.setattr(ExifTool, "changed", spoil)
    for path in one_of_each:
        with pytest.raises(InputError, match=f"left untouched: writing would change its .*{fault}"):
            embed(path)
    assert contents(album) == before


def test_peoples_captions_stay_wherever_they_are(add, album):
    places = ("EXIF:ImageDescription", "IPTC:Caption-Abstract", "XMP-dc:Description", "XMP-dc:Description-de")
    photos = [add(f"{number}.jpg") for number in range(5)]
    for place, photo in zip(places, photos, strict=False):
        exiftool("-overwrite_original", f"-{place}=Grandma", photo)
    exiftool("-XMP:Description=Grandma", album / "4.jpg.xmp")
    before = contents(album)
    assert not any(embed(*photos, redo=True)) and contents(album) == before
    assert all(embed(*photos, overwrite=True))
    left = [
        tag for found in every_tag(album, "-ext", "*") for tag, text in found.items() if text == "Grandma"
    ]
    assert left == ["XMP-dc:Description-de"]


def test_redo_replaces_only_what_is_ours(add):
    photo = tagged(add("a.jpg"))
    assert embed(photo) == [True] and embed(photo, redo=True) == [False]
    assert embed(photo, text="A cat.", objects=["cat", "shop"], model="m2", redo=True) == [True]
    found = tags(photo)
    assert (found["Description"], found["Subject"]) == ("A cat.", ["Berlin", "Shop", "cat"])
    assert found["TagsList"] == ["Places/Germany/Berlin", "Shop", "cat"]
    exiftool("-overwrite_original", "-XMP:Description=Our cat.", photo)
    assert embed(photo, model="m3", redo=True) == [False]


def test_a_cameras_stock_text_goes_and_older_keywords_are_not_hidden(add):
    exiftool(
        "-overwrite_original",
        "-EXIF:ImageDescription=SONY DSC",
        "-IPTC:Keywords=family",
        photo := add("a.jpg"),
    )
    assert embed(photo) == [True]
    (found,) = every_tag(photo)
    assert found["IFD0:ImageDescription"] == "" and found["XMP-dc:Subject"] == ["family", "dog", "tree"]


def test_a_sidecar_that_would_hide_the_caption_gets_it_too(add, album):
    (album / "a.jpg.xmp").write_text(DARKTABLE)
    assert write(add("b.jpg"), text="Earlier.") and all(embed(add("a.jpg"), album / "b.jpg"))
    assert [found["XMP-dc:Description"] for found in every_tag(album, "-ext", "*")] == [TEXT] * 4


@posix_only
def test_odd_names_links_and_trailers(add, album):
    from_pillow(SCENES[0]).save(album / "-ver $a\n猫.jpg", format="HEIF")
    (album / "link.jpg").symlink_to(motion := add("sub #1/motion.jpg"))
    clip = write_clip(album / "a.mp4").read_bytes()
    motion.write_bytes(motion.read_bytes() + clip)
    assert all(embed(album / "-ver $a\n猫.jpg", album / "link.jpg"))
    assert (album / "link.jpg").is_symlink() and motion.read_bytes().endswith(clip)
    assert tags(motion)["Description"] == TEXT


def test_a_photo_that_is_saved_during_the_write_keeps_its_edit(add, monkeypatch):
    photo, changed, edits = add("a.png"), ExifTool.changed, [SCENES[1]]

    def meanwhile(*arguments):
        while edits:
            edits.pop().save(photo)
        return changed(*arguments)

    monkeypatch.setattr(ExifTool, "changed", meanwhile)
    assert embed(photo) == [True] and Image.open(photo).tobytes() == SCENES[1].tobytes()


def test_the_command_uses_one_process_and_sidecars_for_the_rest(caption, add, album, monkeypatch):
    add("a.jpg", "b.png", "c.webp"), write_raw(album / "a.NEF"), write_clip(album / "d.mp4")
    add("e.jpg").chmod(0o444)
    starts, start = [], ExifTool._start
    monkeypatch.setattr(ExifTool, "_start", lambda self: starts.append(start(self)) or starts[-1])
    before = contents(album)
    assert summary(caption("--write", "embedded")) == "5 done, 0 skipped, 1 failed"
    after = contents(album)
    changed = {name for name in after if after[name] != before.get(name)}
    assert changed == {"a.jpg", "b.png", "a.xmp", "c.webp.xmp", "d.mp4.xmp"}
    assert summary(caption("--write", "embedded")) == "0 done, 5 skipped, 1 failed"
    assert contents(album) == after and len(starts) == 1 and starts[0].poll() is not None


def test_what_is_refused_before_any_work(caption, add, monkeypatch, tmp_path):
    add("a.jpg")
    assert_one_line(caption("--write", "embedded", "--out-dir", tmp_path), 2, "no --out-dir")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert_one_line(caption("--write", "embedded"), 1, "needs ExifTool")


@posix_only
def test_exiftool_ends_when_we_are_killed(add):
    program = f"""
from flb_edge.collection.embedding.exiftool import ExifTool
(tool := ExifTool()).read({str(add("a.jpg"))!r})
input("ready")"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, **pipes) as process:
        assert process.stdout.read(5) == b"ready"
        children = psutil.Process(process.pid).children()
        process.kill()

    def runs(child):
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 10
    while any(map(runs, children)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert len(children) == 2 and not any(map(runs, children))
