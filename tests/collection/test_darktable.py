"""What the real darktable shows of a photo, before it has a sidecar and after."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.collection.test_embedding import embed
from tests.collection.test_xmp import TEXT, exiftool, repair, tagged, version_1, write

pytestmark = pytest.mark.skipif(
    not (shutil.which("darktable-cli") and shutil.which("exiftool")), reason="needs darktable and ExifTool"
)
DESCRIPTION = 3  # its key in the library


@pytest.fixture
def imported(album, tmp_path_factory):
    """Imports the album into a new library, and reads that."""

    def run(saves_sidecars=False):
        home = tmp_path_factory.mktemp("darktable")
        # It reads keywords only if it may write sidecars, so it gets a copy.
        photos = shutil.copytree(album, home / "photos")
        core = ["--configdir", home, "--cachedir", home, "--library", home / "library.db", "--disable-opencl"]
        core += ["--conf", "write_sidecar_files=on import"]
        command = ["darktable-cli", photos, home / "$(FILE_NAME).jpg", "--width", "16", "--core", *core]
        subprocess.run(command, check=True, capture_output=True)
        if saves_sidecars:
            shutil.copytree(photos, album, dirs_exist_ok=True)
        with closing(sqlite3.connect(home / "library.db")) as library:
            library.execute("attach ? as data", [str(home / "data.db")])
            return {
                name: shown(library, id) for id, name in library.execute("select id, filename from images")
            }

    return run


def shown(library, id):
    def ask(query):
        return library.execute(query, [id]).fetchall()

    tags = ask("select name from tagged_images join data.tags on tagid = id where imgid = ?")
    texts = dict(ask("select key, value from meta_data where id = ?"))
    return {
        "stars": ask("select flags & 7 from images where id = ?")[0][0],
        "facts": ask("select datetime_taken, latitude, longitude, orientation from images where id = ?"),
        "colours": ask("select color from color_labels where imgid = ?"),
        "edits": sorted(ask("select operation, op_params from history where imgid = ? and enabled")),
        "description": texts.pop(DESCRIPTION, None),
        "texts": texts,
        # From IPTC it adds each keyword once more, outside its tree.
        "tags": {name for (name,) in tags if not any(other.endswith(f"|{name}") for (other,) in tags)},
    }


def assert_only_gained(before, after, description=TEXT, tags=("dog", "tree")):
    assert after == before | {"description": description, "tags": before["tags"] | set(tags)}


def test_darktable_loses_nothing_and_gains_our_caption_and_keywords(add, album, imported):
    tagged(add("xmp.jpg"))
    exif = ("-EXIF:Artist=Ann", "-EXIF:Copyright=By Ann", "-EXIF:Rating=3", "-EXIF:Orientation#=6")
    date = (
        "-EXIF:DateTimeOriginal=2020:10:17 17:48:24",
        "-SubSecTimeOriginal=95",
        "-OffsetTimeOriginal=+02:00",
    )
    exiftool("-overwrite_original", *exif, *date, add("exif.jpg"))
    iptc = ("-IPTC:Keywords=family", "-IPTC:DateCreated=1970:05:04")
    exiftool("-overwrite_original", *iptc, "-IPTC:TimeCreated=10:11:12+01:00", add("iptc.jpg"))
    for name in ("old.jpg", "old_unrepaired.jpg"):
        tagged(add(name))
    before = imported()
    assert (before["xmp.jpg"]["stars"], before["exif.jpg"]["stars"]) == (4, 3)
    assert "Places|Germany|Berlin" in before["xmp.jpg"]["tags"] and "family" in before["iptc.jpg"]["tags"]

    for name in ("xmp.jpg", "exif.jpg", "iptc.jpg"):
        assert write(album / name)
    version_1("new", album / "old.jpg.xmp")
    repair(album)
    version_1("new", album / "old_unrepaired.jpg.xmp")
    after = imported()
    for name in ("xmp.jpg", "exif.jpg", "iptc.jpg"):
        assert_only_gained(before[name], after[name])
    assert_only_gained(before["old.jpg"], after["old.jpg"], "A dog sits by a shop.", ["dog"])
    assert (after["old_unrepaired.jpg"]["stars"], after["old_unrepaired.jpg"]["colours"]) == (1, [])


@pytest.mark.slow
def test_raw_files_and_embedded_captions_in_darktable(album, shared, imported):
    names = ("nikon-d2h.nef", "canon-6d.dng", "digikam-tags.jpg", "exif-only-artist.jpg")
    photos = [shutil.copyfile(shared / "media" / name, album / name) for name in names]
    before = imported()
    assert all(embed(*photos)) and [path.name for path in album.glob("*.xmp")] == ["nikon-d2h.xmp"]
    after = imported()
    for found in (before[names[0]], after[names[0]]):  # darktable sets this for any IMG_1.xmp
        found["edits"] = [edit for edit in found["edits"] if edit[0] != "colorin"]
    for name in names:
        assert_only_gained(before[name], after[name])


@pytest.mark.slow
def test_real_photos_in_darktable(album, shared, imported):
    names = ("digikam-tags.jpg", "exif-only-artist.jpg")
    photos = [shutil.copyfile(shared / "media" / name, album / name) for name in names]
    before = imported()
    assert all(map(write, photos))
    for name, after in imported().items():
        assert "A. Example" in after["texts"].values()
        assert_only_gained(before[name], after)


@pytest.mark.slow
def test_an_export_of_darktables_is_not_edited_twice(add, album, imported):
    (album / "a.jpg.xmp").write_text(EDITED)
    add("a.jpg"), add("b.jpg", xmp=EDITED.encode())
    before = imported()
    assert "flip" in dict(before["a.jpg"]["edits"]) and before["a.jpg"]["edits"] != before["b.jpg"]["edits"]
    assert write(album / "b.jpg") and before["b.jpg"]["colours"] == [(2,)]
    assert_only_gained(before["b.jpg"], imported()["b.jpg"])


@pytest.mark.slow
def test_a_sidecar_of_version_1_that_darktable_has_saved_since(add, album, imported):
    tagged(add("a.jpg"))
    before = imported()["a.jpg"]
    sidecar = version_1("new", album / "a.jpg.xmp")
    imported(saves_sidecars=True)
    assert "darktable:xmp_version" in sidecar.read_text(encoding="utf-8")
    repair(album)
    # The one star that it saved cannot be told from somebody's choice.
    assert_only_gained(before | {"stars": 1}, imported()["a.jpg"], "A dog sits by a shop.", ["dog"])


EDITED = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:darktable="http://darktable.sf.net/" darktable:xmp_version="5"
 darktable:raw_params="0" darktable:auto_presets_applied="1" darktable:history_end="1"
 darktable:iop_order_version="3">
<darktable:colorlabels><rdf:Seq><rdf:li>2</rdf:li></rdf:Seq></darktable:colorlabels>
<darktable:history><rdf:Seq><rdf:li darktable:num="0" darktable:operation="flip" darktable:enabled="1"
 darktable:modversion="2" darktable:params="05000000" darktable:multi_name="" darktable:multi_priority="0"/>
</rdf:Seq></darktable:history></rdf:Description></rdf:RDF></x:xmpmeta>"""
