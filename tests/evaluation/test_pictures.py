"""The test pictures' manifest, and their download from a stand-in for GitHub on loopback."""

import hashlib
import json
import re
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
from click.testing import CliRunner
from PIL import ExifTags, Image

from benchmarks import pictures
from tests.support.helpers import json_lines, serving

ENTRIES = json_lines(pictures.MANIFEST.read_text("utf-8"))


def test_the_manifest_pins_a_hundred_different_pictures():
    assert Counter(e["kind"] for e in ENTRIES) == {"photo": 38, "camera": 32, "screen": 16, "art": 14}
    assert len({e["file"] for e in ENTRIES}) == len({e["sha256"] for e in ENTRIES}) == 100
    for entry in ENTRIES:
        assert re.fullmatch(rf"{entry['kind']}-\d{{3}}\.jpg", entry["file"])
        assert re.fullmatch("[0-9a-f]{40}", entry["commit"]) and entry["licence"]


def test_no_test_picture_is_a_tuning_picture(shared):
    tuning = json_lines((shared / "pictures.jsonl").read_text("utf-8"))
    assert not {(e["repo"], e["path"].split("#")[0]) for e in tuning} & {
        (e["repo"], e["path"]) for e in ENTRIES
    }


@pytest.fixture
def sources(tmp_path, monkeypatch):
    folder = tmp_path / "site" / "owner" / "name" / "abc"
    folder.mkdir(parents=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (3200, 100)).save(folder / "on its side #1.jpg", exif=exif)
    first, *others = (Image.new("RGB", (16, 16), colour) for colour in ("red", "lime", "blue"))
    first.save(folder / "clip.gif", save_all=True, append_images=others)
    entries = [
        {"file": "photo-001.jpg", "path": "on its side #1.jpg"},
        {"file": "camera-001.jpg", "path": "clip.gif", "frame": 1},
    ]
    for entry in entries:
        digest = hashlib.sha256((folder / entry["path"]).read_bytes()).hexdigest()
        entry |= {"repo": "owner/name", "commit": "abc", "sha256": digest}
    monkeypatch.setattr(pictures, "MANIFEST", tmp_path / "manifest.jsonl")
    pictures.MANIFEST.write_text("\n".join(map(json.dumps, entries)))
    return folder


def download(tmp_path):
    class Site(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    with serving(partial(Site, directory=tmp_path / "site")) as url:
        arguments = [str(tmp_path / "out"), "--mirror", url]
        return CliRunner().invoke(pictures.main, arguments, catch_exceptions=False)


def test_pictures_come_upright_and_small_and_only_once(sources, tmp_path):
    assert download(tmp_path).exit_code == 0
    with (
        Image.open(tmp_path / "out/photo-001.jpg") as photo,
        Image.open(tmp_path / "out/camera-001.jpg") as frame,
    ):
        assert (photo.format, photo.size, dict(photo.getexif())) == ("JPEG", (50, 1600), {})
        assert frame.getpixel((8, 8)) == pytest.approx((0, 255, 0), abs=3)
    (sources / "clip.gif").unlink()
    assert download(tmp_path).exit_code == 0


@pytest.mark.parametrize(("is_gone", "words"), [(True, "HTTP 404"), (False, "SHA-256")])
def test_a_missing_or_changed_source_is_named_and_the_rest_come(sources, tmp_path, is_gone, words):
    Image.new("RGB", (16, 16)).save(sources / "on its side #1.jpg")
    if is_gone:
        (sources / "on its side #1.jpg").unlink()
    result = download(tmp_path)
    assert result.exit_code == 1
    assert re.search(f"photo-001.jpg: .*{words}", result.stderr)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["camera-001.jpg"]
