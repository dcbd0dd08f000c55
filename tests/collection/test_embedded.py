"""A new sidecar hides nothing that its photo carries, and one of version 1 is repaired."""

import json
import shutil

import pytest
from PIL import Image

from tests.collection.test_folders import contents
from tests.collection.test_xmp import TEXT, exiftool, pytestmark, repair, tagged, tags, version_1, write

__all__ = ["pytestmark"]
LISTS = ("Subject", "TagsList", "HierarchicalSubject", "LastKeywordXMP", "CatalogSets")
OLD_TEXT = "A dog sits by a shop."


def assert_inherited(photo, ours):
    own, sidecar = tags(photo), tags(f"{photo}.xmp")
    assert "RegionInfo" in own and "Warning" not in sidecar
    for tag in own.keys() - {"SourceFile", "XMPToolkit", "Warning"}:
        if tag in LISTS:
            assert sorted(sidecar[tag]) == sorted(own[tag] + ours), tag
        else:
            assert sidecar[tag] == own[tag], tag


@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "webp", "avif", "gif", "jp2"])
def test_a_new_sidecar_starts_from_the_photos_xmp(add, extension):
    write(photo := tagged(add(f"a.{extension}")))
    assert_inherited(photo, ["dog", "tree"])


def test_a_real_digikam_photo(album, shared):
    write(photo := shutil.copyfile(shared / "media/digikam-tags.jpg", album / "a.jpg"))
    assert_inherited(photo, ["dog", "tree"])


@pytest.mark.parametrize(("name", "charset"), [("a.jpg", "Latin"), ("a.tif", "UTF8"), ("a.png", "UTF8")])
def test_iptc_is_mapped_as_exiftool_maps_it(add, album, name, charset):
    same = "City Category Credit Source Headline SupplementalCategories".split()  # noqa: SIM905
    mapping = dict(zip(same, same, strict=True)) | {
        "By-line": "Creator",
        "By-lineTitle": "AuthorsPosition",
        "CopyrightNotice": "Rights",
        "Country-PrimaryLocationCode": "CountryCode",
        "Country-PrimaryLocationName": "Country",
        "Keywords": "Subject",
        "ObjectName": "Title",
        "OriginalTransmissionReference": "TransmissionReference",
        "Province-State": "State",
        "SpecialInstructions": "Instructions",
        "Sub-location": "Location",
        "Writer-Editor": "CaptionWriter",
    }
    values = {tag: f"Ö{chr(65 + number)}" + "x" * (charset == "Latin") for number, tag in enumerate(mapping)}
    fields = [f"-IPTC:{tag}={value}" for tag, value in values.items()]
    exiftool("-overwrite_original", "-charset", f"iptc={charset}", *fields, photo := add(name))
    assert write(photo, objects=())
    read = tags(f"{photo}.xmp")
    assert {tag: "".join(read[mapping[tag]]) for tag in mapping} == values


def test_exif_fills_only_what_xmp_lacks(add):
    fields = ["-EXIF:Artist=Zoë; 猫", "-EXIF:Copyright=Old", "-XMP-dc:Rights=New", "-EXIF:Rating=3"]
    fields += ["-EXIF:UserComment=Größe", "-EXIF:XPKeywords=Oma;Köln", "-EXIF:ImageDescription=SONY DSC"]
    fields += ["-EXIF:DateTimeOriginal=2020:10:17 17:48:24", "-EXIF:OffsetTimeOriginal=+02:00"]
    exiftool("-overwrite_original", *fields, photo := add("a.jpg"))
    assert write(photo)
    expected = {
        "Creator": ["Zoë", "猫"],
        "Rights": "New",
        "Rating": 3,
        "UserComment": "Größe",
        "Subject": ["Oma", "Köln", "dog", "tree"],
        "Description": TEXT,
        "DateCreated": "2020:10:17 17:48:24+02:00",
    }
    read = tags(f"{photo}.xmp")
    assert {tag: read[tag] for tag in expected} == expected


def test_immich_keeps_the_photos_orientation_size_date_and_camera(add):
    """Immich lays what ExifTool reads in the sidecar over what it reads in the photo."""
    fields = [
        "-EXIF:Model=E-420",
        "-EXIF:Orientation#=6",
        "-XMP-tiff:Orientation#=1",
        "-XMP-tiff:ImageWidth=4000",
    ]
    fields += ["-EXIF:DateTimeOriginal=1999:01:02 03:04:05", "-XMP-xmp:CreateDate=2024:01:01 00:00:00"]
    exiftool("-overwrite_original", *fields, photo := add("a.jpg"))
    assert write(photo)
    own, sidecar = json.loads(exiftool("-json", photo, f"{photo}.xmp"))
    assert all((own | sidecar)[tag] == own[tag] for tag in ("Orientation", "ImageWidth", "Model"))
    assert sidecar["DateTimeOriginal"] == own["DateTimeOriginal"]


@pytest.mark.parametrize("damage", [b"\0\0\0junk", b"\x01", b"\xf6", b"<undeclared:x>1</undeclared:x>"])
def test_a_damaged_packet_gives_what_can_be_read(add, album, damage):
    packet = Image.open(tagged(add("a.jpg"))).info["xmp"].replace(b"<dc:title>", damage + b"<dc:title>")
    assert write(add("b.jpg", xmp=packet)) and not write(album / "b.jpg")
    assert tags(album / "b.jpg.xmp")["Title"] == "Corner shop"


@pytest.mark.parametrize(
    ("in_photo", "in_sidecar", "expected"),
    [
        ("", "TagsList=A/B", {"TagsList": ["A/B", "dog"], "HierarchicalSubject": ["A|B", "dog"]}),
        ("TagsList=A/B", "HierarchicalSubject=C|D", {"TagsList": ["A/B", "C/D", "dog"]}),
        ("", "LastKeywordXMP=A/B", {"LastKeywordXMP": ["A/B", "dog"]}),
        ("", "HierarchicalSubject=Pets|Dog", {"HierarchicalSubject": ["Pets|Dog"], "Subject": None}),
        ("Subject=Oma", "Rating=1", {"Subject": ["Oma", "dog"], "HierarchicalSubject": ["Oma", "dog"]}),
        ("Title=Removed", "Rating=1", {"Title": None}),
        (
            "",
            'Categories=<Categories><Category Assigned="0">A<Category Assigned="1">B</Category></Category>'
            "</Categories>",
            {"HierarchicalSubject": ["A|B", "dog"]},
        ),
    ],
)
def test_our_keywords_go_where_they_are_read_and_hide_none(add, album, in_photo, in_sidecar, expected):
    photo = add("a.jpg")
    if in_photo:
        exiftool("-overwrite_original", f"-XMP:{in_photo}", photo)
    exiftool(f"-XMP:{in_sidecar}", sidecar := album / "a.jpg.xmp")
    assert write(photo, objects=["dog"])
    read = tags(sidecar)
    assert {tag: read.get(tag) for tag in expected} == expected


@pytest.mark.parametrize(("name", "ours"), [("new", ["dog"]), ("no_keywords", [])])
def test_a_sidecar_of_version_1_is_repaired_once(add, album, name, ours):
    photo, sidecar = tagged(add("a.jpg")), version_1(name, album / "a.jpg.xmp")
    before = contents(album)
    assert repair(album, "--dry-run") == "0 to do, 0 skipped, 0 failed, 1 to repair"
    assert contents(album) == before and repair(album) == "0 done, 0 skipped, 0 failed, 1 repaired"
    assert_inherited(photo, ours)
    assert tags(sidecar)["Description"] == OLD_TEXT and "Model" not in tags(sidecar)
    assert not write(photo, "The same model.", redo=True)

    exiftool("-overwrite_original", "-XMP:Title=", sidecar)
    assert repair(album) == "0 done, 1 skipped, 0 failed" and "Title" not in tags(sidecar)
    assert write(photo, "Better.", ["cat"], model="m2", redo=True)
    assert tags(sidecar)["TagsList"] == ["Places/Germany/Berlin", "Shop", "cat"]


def test_a_repair_keeps_every_edit(add, album):
    tagged(add("a.jpg"))
    sidecar = version_1("new", album / "a.jpg.xmp")
    edits = ("-XMP:Rating=2", "-XMP-dc:Description=Mine", "-XMP:Subject-=Berlin", "-XMP:Subject-=dog")
    exiftool("-overwrite_original", *edits, "-XMP:Subject+=Oma", sidecar)
    repair(album)
    read = tags(sidecar)
    assert (read["Rating"], read["Description"], read["Title"]) == (2, "Mine", "Corner shop")
    assert all(sorted(read[tag]) == ["Oma", "Shop"] for tag in LISTS[:3])


def test_a_repair_mends_a_keyword_that_version_1_garbled(add, album):
    exiftool("-overwrite_original", "-IPTC:Keywords=Köln", add("a.jpg"))
    sidecar = version_1("latin_keyword", album / "a.jpg.xmp")
    repair(album)
    assert sorted(tags(sidecar)["Subject"]) == ["Köln", "dog"]


def test_a_repair_restores_nothing_to_a_sidecar_that_was_somebodys_own(add, album):
    tagged(add("a.jpg"))
    sidecar = version_1("merged", album / "a.jpg.xmp")
    repair(album)
    read = tags(sidecar)
    assert (read["Rating"], read["HierarchicalSubject"]) == (2, ["People|Oma", "dog"]) and "Title" not in read


def test_a_caption_in_the_raw_files_sidecar_is_copied_to_the_jpegs(add, album):
    photo, before = tagged(add("a.jpg")), version_1("of_raw_file", album / "a.xmp").read_bytes()
    assert repair(album).endswith("1 repaired") and (album / "a.xmp").read_bytes() == before
    assert_inherited(photo, ["dog"])
    assert tags(album / "a.jpg.xmp")["Description"] == OLD_TEXT
    assert repair(album) == "0 done, 1 skipped, 0 failed"
