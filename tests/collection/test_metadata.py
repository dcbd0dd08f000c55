"""metadata.jsonl: nobody's rows are lost, and a data set that loaded still does."""

import json
import os
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flb_edge.collection.metadata_file import MetadataFile
from tests.collection.test_folders import contents, posix_only, summary
from tests.support.helpers import assert_one_line, at_startup, cli, json_lines, run_cli

MINE = b'{"file_name": "a.jpg", "text": "Mine"}\n'
# The process dies when half of an appended row is on the disk.
TEAR = """
import io, os, pathlib, signal
class Torn(io.FileIO):
    def write(self, data):
        super().write(data[: len(data) // 2])
        os.kill(os.getpid(), signal.SIGKILL)
plain = pathlib.Path.open
pathlib.Path.open = lambda path, mode="r", *a, **k: (Torn if mode == "a+b" else plain)(
    path, mode, *a, **({} if mode == "a+b" else k))
"""


@pytest.fixture
def load(tmp_path_factory):
    import datasets

    def rows(folder):
        cache = str(tmp_path_factory.mktemp("cache"))
        loaded = datasets.load_dataset("imagefolder", data_dir=str(folder), cache_dir=cache)["train"]
        rows = loaded.cast_column("image", datasets.Image(decode=False))
        return sorted(((os.path.relpath(row.pop("image")["path"], folder), row) for row in rows), key=str)

    return rows


@pytest.mark.parametrize(
    ("data", "line"),
    [
        (MINE + b'{"file_name": "z.jpg", "text": "Tea at the "Ritz""}', 2),
        (MINE + b'\r\n{"file_name": "z.jpg", "text": "Caf\xe9"}', 3),
        (MINE + b'{"file_name": "b.jpg", "te', 2),
        (MINE.strip() * 2, 1),
        (MINE.decode().encode("utf-16"), 1),
        (b'{"file_name": "a.jpg", "text": ["One", "Two"]}\n', 1),
        (b"name,text\na.jpg,Mine\n", 1),
    ],
)
def test_a_file_with_a_bad_line_is_left_alone(caption, add, album, data, line):
    add("a.jpg", "b.jpg")
    (album / "metadata.jsonl").write_bytes(data)
    before = contents(album)
    assert_one_line(caption("--write", "jsonl"), 1, f"left untouched: line {line} ")
    assert contents(album) == before


@posix_only
def test_only_a_row_that_we_tore_is_removed(caption, add, album, tiny_model, tmp_path):
    add("a.jpg", "b.jpg")
    (file := album / "metadata.jsonl").write_bytes(MINE)
    command = ("caption", album, "--model", tiny_model, "--threads", 1, "--write", "jsonl")
    assert run_cli(*command, env=at_startup(tmp_path, TEAR)).returncode == -signal.SIGKILL
    torn = file.read_bytes()
    assert torn.startswith(MINE + b'{"file_name": "b.jpg"') and not torn.endswith(b"\n")

    file.write_bytes(torn + b' and mine"')
    assert_one_line(caption("--write", "jsonl"), 1, "line 2")
    file.write_bytes(torn)
    assert summary(caption("--write", "jsonl")) == "1 done, 1 skipped, 0 failed"
    assert [row["file_name"] for row in json_lines(file.read_text())] == ["a.jpg", "b.jpg"]
    assert contents(album).keys() == {"a.jpg", "b.jpg", "metadata.jsonl"}


@given(
    st.lists(st.sampled_from(['"n": 1.10', '"m" :{"text": ""}', '"s":"\\ud800 \\"text\\": }"', '"e":1e400'])),
    st.sampled_from([None, '""', "null", '" "']),
    st.sampled_from([("", "\n"), ("\ufeff ", " \r\n"), ("", "")]),
    st.randoms(),
)
def test_filling_in_a_text_changes_no_other_byte(tmp_path_factory, fields, blank, ends, chance):
    fields = ['"file_name":"a.jpg"', *fields, *([f'"text":  {blank}'] if blank else [])]
    chance.shuffle(fields)
    row = f"{ends[0]}{{{' ,'.join(fields)}}}{ends[1]}"
    (file := tmp_path_factory.mktemp("rows") / "metadata.jsonl").write_bytes(row.encode())
    assert MetadataFile(file).store("a.jpg", "NEW", overwrite=False)
    new = file.read_bytes().decode()
    assert json.loads(new.lstrip("\ufeff"))["text"] == "NEW"
    assert (new.replace('"NEW"', blank) if blank else new.replace(', "text": "NEW"', "")) == row


@pytest.mark.parametrize(
    ("other", "named"),
    [("metadata.csv", "."), ("metadata.csv", "sub"), ("sub/metadata.csv", "."), ("sub/metadata.jsonl", ".")],
)
def test_no_new_file_spoils_a_data_set(add, album, tiny_model, other, named):
    add("a.jpg", "sub/a.jpg", "sub/b.jpg")
    is_csv = other.endswith("csv")
    (album / other).write_text("file_name,text\na.jpg,Mine\n" if is_csv else '{"file_name": "a.jpg", "n": 1}')
    before = contents(album)
    result = cli("caption", album / named, "--recursive", "--write", "jsonl", "--model", tiny_model)
    assert_one_line(result, 1, f"beside {album / other}")
    assert contents(album) == before


@pytest.mark.parametrize(("theirs", "named"), [(".", "sub"), ("sub", "."), (".", "sub/c.jpg")])
def test_each_photo_is_loaded_once_wherever_its_row_is(add, album, tiny_model, load, theirs, named):
    add("sub/a.jpg", "sub/b.jpg", "sub/c.jpg")
    prefix = "sub/" if theirs == "." else ""
    rows = [{"file_name": f"{prefix}a.jpg", "text": "Mine"}, {"file_name": f"{prefix}b.jpg", "stars": 5}]
    (album / theirs / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = ("--recursive", "--write", "jsonl", "--model", tiny_model, "--threads", 1)
    assert cli("caption", album / named, *options).exit_code == 0
    (_, a), (_, b), (_, c) = load(album)
    assert (a["text"], b["stars"], bool(b["text"])) == ("Mine", 5, named != "sub/c.jpg") and c["text"]
    assert len(list(album.rglob("metadata.jsonl"))) == 1


def test_a_folder_that_the_file_above_does_not_cover_gets_its_own(add, album, tiny_model, load):
    add("a.jpg", "sub/a.jpg")
    (album / "metadata.jsonl").write_bytes(MINE)
    cli("caption", album / "sub", "--write", "jsonl", "--model", tiny_model, "--threads", 1)
    assert (album / "metadata.jsonl").read_bytes() == MINE and len(load(album)) == 2


def test_an_output_folder_inside_a_data_set_is_refused(caption, add, album):
    add("a.jpg", "b.jpg")
    (album / "metadata.jsonl").write_bytes(MINE)
    assert_one_line(caption("--write", "jsonl", "--out-dir", album / "out"), 1, "missing photos")


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_file_that_is_saved_in_place_while_we_read_it(tmp_path, monkeypatch, moment):
    rows = [f'{{"file_name": "{name}", "text": "Mine"}}\n' for name in ("a.jpg", "a longer name.jpg")]
    (path := tmp_path / "metadata.jsonl").write_text(rows[0])
    file, unread, saves = MetadataFile(path), MetadataFile._unread, [rows[1] + rows[0]]

    def with_a_save(self, opened):
        data = unread(self, opened)
        if saves:
            path.write_text(saves.pop())
            data = unread(self, opened) if moment == "before" else data
        return data

    monkeypatch.setattr(MetadataFile, "_unread", with_a_save)
    file.refresh(), file.refresh()
    assert file.has_text == {"a.jpg": True, "a longer name.jpg": True}
