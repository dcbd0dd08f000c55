"""XMP sidecars, read back by ExifTool."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from lxml import etree
from PIL import ExifTags, Image

from flb_edge.collection.walk import Photo
from flb_edge.collection.write_options import WriteOptions
from flb_edge.collection.xmp import XmpSidecars
from flb_edge.results import Caption, CheckedObject
from tests.collection.test_folders import contents, summary
from tests.support.helpers import cli

pytestmark = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs ExifTool")
TEXT = 'A "猫" & a dog <under> a tree. ]]> Größer.'
DARKTABLE = """<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:darktable="http://darktable.sf.net/" xmlns:d="http://purl.org/dc/elements/1.1/"
 darktable:history_end="1"><!-- mine -->
<darktable:history><rdf:Seq><rdf:li darktable:operation="exposure" darktable:params="00ff"/></rdf:Seq>
</darktable:history>
<d:subject><rdf:Bag><rdf:li>Dog</rdf:li><rdf:li>holiday</rdf:li></rdf:Bag></d:subject>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


def exiftool(*arguments):
    return subprocess.run(["exiftool", *map(str, arguments)], check=True, capture_output=True).stdout


def tags(path):
    return json.loads(exiftool("-json", "-struct", "-XMP:all", "-Warning", path))[0]


def write(photo, text=TEXT, objects=("dog", "tree"), model="m1", **options):
    caption = Caption(
        text, "stop", model, "grounded", "cpu", 1, 1, tuple(CheckedObject(name, 1) for name in objects)
    )
    return XmpSidecars(WriteOptions("xmp", **options), model).write(
        Photo(str(photo.parent), photo.name), caption
    )


def tagged(photo):
    """As digiKam leaves a photo."""
    fields = "Rating=4,Label=Red,Title=Corner shop,Creator=Ann,Rights=By Ann,RegionName=Bo,RegionType=Face"
    fields += ",Subject=Berlin,Subject=Shop,TagsList=Places/Germany/Berlin,TagsList=Shop"
    fields += ",HierarchicalSubject=Places|Germany|Berlin,HierarchicalSubject=Shop"
    exiftool("-overwrite_original", *(f"-XMP:{field}" for field in fields.split(",")), photo)
    return photo


def version_1(name, sidecar):
    """The files in that folder were written by the first release."""
    return Path(shutil.copyfile(Path(__file__).parent / "version_1" / f"{name}.xmp", sidecar))


def repair(album, *options):
    """A model that does not exist shows that none is loaded."""
    return summary(cli("caption", album, "--write", "xmp", "--model", "none.gguf", *options))


def test_a_new_sidecar(add, album):
    assert write(add("a.jpg"), alt_text=True)
    read = tags(album / "a.jpg.xmp")
    assert read["Description"] == read["ImageDescription"] == read["AltTextAccessibility"] == TEXT
    assert read["Subject"] == ["dog", "tree"] and "Warning" not in read


def test_alt_text_is_whole_sentences_within_iptcs_limit(add, album):
    write(add("a.jpg"), "A dog runs along the beach. " * 12, alt_text=True)
    assert tags(album / "a.jpg.xmp")["AltTextAccessibility"] == ("A dog runs along the beach. " * 8).strip()


@pytest.mark.parametrize("name", ["sidecar_blank_description.xmp", "sidecar_utf16.xmp"])
def test_awkward_sidecars_are_merged(add, album, shared, name):
    sidecar = shutil.copyfile(shared / "formats" / name, album / "a.xmp")
    readable = album / "before.xml"  # ExifTool cannot read the UTF-16 one as it is
    readable.write_bytes(etree.tostring(etree.parse(sidecar).getroot()))
    before = {
        tag: value for tag, value in tags(readable).items() if str(value).strip() and tag != "SourceFile"
    }
    assert write(add("a.jpg")) and not (album / "a.jpg.xmp").exists()
    assert len(before) > 4 and (before | {"Description": TEXT}).items() <= tags(sidecar).items()


def test_darktables_history_and_the_users_keywords_stay(add, album):
    (sidecar := album / "a.jpg.xmp").write_text(DARKTABLE)
    before = tags(sidecar)
    write(add("a.jpg"))
    after = tags(sidecar)
    assert after["History"] == before["History"] and after["Subject"] == ["Dog", "holiday", "tree"]
    assert "<!-- mine -->" in sidecar.read_text(encoding="utf-8")


def test_redo_replaces_only_what_is_ours(add, album):
    photo, sidecar = add("a.jpg"), album / "a.jpg.xmp"
    sidecar.write_text(DARKTABLE)
    write(photo, alt_text=True)
    assert not write(photo, "Better.", model="m2") and not write(photo, "Same model.", redo=True)
    assert write(photo, "Better.", ["cat"], model="m2", redo=True)
    read = tags(sidecar)
    assert [
        read[tag] for tag in ("Description", "AltTextAccessibility", "Subject", "HierarchicalSubject")
    ] == [
        "Better.",
        "Better.",
        ["Dog", "holiday", "cat"],
        ["Dog", "holiday", "cat"],
    ]

    exiftool(
        "-overwrite_original",
        "-XMP-dc:Description=Better, says Ann.",
        "-XMP-dc:Description-de=Besser.",
        sidecar,
    )
    assert not write(photo, "Best.", model="m3", redo=True)
    assert write(photo, "Best.", model="m3", overwrite=True)
    assert (tags(sidecar)["Description"], tags(sidecar)["Description-de"]) == ("Best.", "Besser.")


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("tag", ["EXIF:ImageDescription", "XMP-dc:Description"])
def test_an_embedded_description_counts_as_a_caption(add, name, tag):
    exiftool("-overwrite_original", f"-{tag}=Grandma", photo := add(name))
    assert not write(photo)


def test_embedded_iptc_counts_and_its_keywords_are_not_hidden(add, album):
    exiftool(
        "-overwrite_original",
        "-IPTC:Caption-Abstract=Grandma",
        "-IPTC:Keywords=family",
        photo := add("a.jpg"),
    )
    assert not write(photo) and write(photo, overwrite=True)
    assert tags(album / "a.jpg.xmp")["Subject"] == ["family", "dog", "tree"]


@pytest.mark.parametrize("boilerplate", ["OLYMPUS DIGITAL CAMERA   ", " " * 31])
def test_a_cameras_boilerplate_does_not_count(add, boilerplate):
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = boilerplate
    assert write(add("a.jpg", exif=exif))


@pytest.mark.parametrize(
    "text", [DARKTABLE[:-30], "<html/>", '<!DOCTYPE x [<!ENTITY e "x">]>' + DARKTABLE.partition("\n")[2]]
)
def test_a_sidecar_that_cannot_be_merged_is_left_untouched(caption, add, album, text):
    add("a.jpg")
    (album / "a.jpg.xmp").write_text(text)
    before = contents(album)
    result = caption("--write", "xmp", "--overwrite")
    assert result.exit_code == 1 and "left untouched" in result.stderr and contents(album) == before


def test_photos_with_one_stem_clash_only_over_a_shared_sidecar(caption, add, album):
    add("a.jpg", "a.png", "b.jpg", "b.png")
    (album / "b.xmp").write_text(DARKTABLE)
    assert summary(caption("--write", "xmp")) == "2 done, 0 skipped, 2 failed"
    assert (album / "b.xmp").read_text() == DARKTABLE


def test_an_output_folder_gets_a_merged_copy(add, album, tmp_path):
    (album / "a.xmp").write_text(DARKTABLE)
    write(add("a.jpg"), out_dir=str(tmp_path / "out"))
    assert {"History", "Description"} <= tags(tmp_path / "out/a.xmp").keys()
    assert (album / "a.xmp").read_text() == DARKTABLE


@pytest.mark.parametrize(
    ("raw", "names", "is_ours"),
    [("a.CR2", "", False), (None, "NEF", False), ("a.cr2", "JPEG", True), ("a.mov", "", True)],
)
def test_a_raw_files_sidecar_is_not_the_jpegs(add, album, raw, names, is_ours):
    if raw:
        (album / raw).touch()
    exiftool("-XMP:Rating=5", f"-XMP:SidecarForExtension={names}", sidecar := album / "a.xmp")
    before = sidecar.read_bytes()
    assert write(add("a.jpg"))
    assert (sidecar.read_bytes() != before, (album / "a.jpg.xmp").exists()) == (is_ours, not is_ours)


@pytest.mark.parametrize("original", ["a.CR2", "a.png"])
def test_an_export_does_not_share_its_originals_sidecar(add, album, original):
    (album / original).touch()
    (sidecar := album / f"{original}.xmp").write_text(DARKTABLE)
    if original == "a.png":  # whose caption must not be taken for a misplaced one
        version_1("new", sidecar)
    before = sidecar.read_bytes()
    assert write(add(f"{original}.jpg")) and sidecar.read_bytes() == before
    assert tags(album / f"{original}.jpg.xmp")["Description"] == TEXT


def test_a_raw_files_caption_is_not_the_jpegs(add, album):
    (album / "a.NEF").touch()
    exiftool("-XMP-dc:Description=Another shot", album / "a.xmp")
    assert write(add("a.jpg"))


@pytest.mark.parametrize("name", ["a.XMP", "a.jpg.XMP"])
def test_an_upper_case_sidecar_gets_a_copy_that_immich_finds(add, album, name):
    (album / name).write_text(DARKTABLE)
    if (album / name.lower()).exists():
        pytest.skip("this file system ignores letter case")
    assert write(tagged(add("a.jpg"))) and not write(album / "a.jpg")
    read = tags(album / "a.jpg.xmp")
    assert (read["Description"], read["Rating"], read["History_end"]) == (TEXT, 4, 1)
    assert read["TagsList"] == ["Places/Germany/Berlin", "Shop", "Dog", "holiday", "tree"]
    assert (album / name).read_text() == DARKTABLE
