import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flb_edge import Caption, FLBError
from flb_edge.collection.sidecars import TextSidecars
from flb_edge.decoding.text.sentences import within_limit
from tests.runtime.test_gpu_faults import FAULTS, PRETEND_GPU
from tests.support.helpers import (
    CAT,
    COFFEE,
    ROCKET,
    ROOT,
    assert_one_line,
    at_startup,
    cli,
    json_lines,
    run_cli,
    start_cli,
)

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs links and POSIX limits")


def summary(result):
    return result.stderr.splitlines()[-1].removeprefix("flb-edge: ")


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def test_caption_many_keeps_order_and_goes_past_bad_images(tiny):
    sources = [CAT, b"junk", COFFEE, "gone.jpg", ROCKET] * 6
    results = list(tiny.caption_many(iter(sources), max_tokens=12))
    assert [source for source, _ in results] == sources
    for source, outcome in results:
        if isinstance(source, Path):
            assert isinstance(outcome, Caption) and outcome.text == tiny.caption(source, max_tokens=12).text
        else:
            assert isinstance(outcome, FLBError)


def test_caption_many_is_lazy_and_can_be_abandoned(tiny):
    results = tiny.caption_many(iter(lambda: CAT, None))
    first = next(results)[1]
    results.close()
    assert tiny.caption(CAT).text == first.text


def test_each_real_photo_gets_its_own_caption(smolvlm):
    cat, coffee = (caption for _, caption in smolvlm.caption_many([CAT, COFFEE], length="short"))
    assert "cat" in cat.text and "coffee" in coffee.text and coffee.method == "grounded"


@posix_only
def test_what_is_found_and_in_which_order(caption, add, album):
    add("b.JPG", "a.png", "猫 é.jpeg", "z/c.webp", ".hidden/d.jpg", "._b.jpg")
    (album / "notes.pdf").write_text("x")
    (album / "broken.jpg").write_text("x")
    (album / "z/loop").symlink_to(album)
    (album / "also z").symlink_to(album / "z")
    result = caption("--recursive", "--json")
    records = json_lines(result.stdout)
    assert [os.path.relpath(r["file"], album) for r in records] == [
        "a.png",
        "b.JPG",
        "broken.jpg",
        "猫 é.jpeg",
        "z/c.webp",
    ]
    assert "error" in records[2] and (result.exit_code, summary(result)) == (1, "4 done, 0 skipped, 1 failed")
    assert summary(caption()) == "3 done, 0 skipped, 1 failed"


@pytest.mark.parametrize("kind", ["txt", "caption"])
def test_text_sidecars_are_one_line_and_never_replace_a_caption(caption, add, album, kind):
    add("a.jpg", "b.v2.jpg", "c.jpg")
    (album / f"a.{kind}").write_text("Grandma")
    (album / f"c.{kind}").write_text("\r\n", encoding="utf-8-sig")
    before = contents(album)
    result = caption("--write", kind, "--prefix", "ohwx 猫,\n", "--suffix", ", film")
    assert (result.stdout, summary(result)) == ("", "2 done, 1 skipped, 0 failed")
    after = contents(album)
    assert after.keys() - before.keys() == {f"b.v2.{kind}"}
    assert [name for name in before if before[name] != after[name]] == [f"c.{kind}"]
    line = after[f"c.{kind}"].decode()
    assert line.startswith("ohwx 猫, ") and line.endswith("., film\n") and line.count("\n") == 1
    assert summary(caption("--write", kind, "--overwrite")) == "3 done, 0 skipped, 0 failed"
    assert (album / f"a.{kind}").read_text() != "Grandma"


def test_a_caption_typed_during_the_run_stays(caption, add, album, monkeypatch):
    add("a.jpg")
    write = TextSidecars.write
    monkeypatch.setattr(
        TextSidecars, "write", lambda *a, **k: (album / "a.txt").write_text("Mine") and write(*a, **k)
    )
    assert summary(caption("--write", "txt")) == "0 done, 1 skipped, 0 failed"
    assert (album / "a.txt").read_text() == "Mine"


def test_two_photos_that_want_one_sidecar_are_reported_in_any_shard(caption, add, album):
    add("a.jpg", "a.png", "b.jpg")
    results = [caption("--write", "txt", "--overwrite", "--shard", f"{k}/3") for k in (1, 2, 3)]
    assert sum(result.stderr.count("both want") for result in results) == 2
    assert [path.name for path in album.glob("*.txt")] == ["b.txt"]


@pytest.mark.parametrize("kind", ["txt", "xmp", "jsonl"])
def test_an_output_folder_and_a_dry_run_leave_the_source_alone(caption, add, album, tmp_path, kind):
    add("a.jpg", "sub/a.jpg")
    before, options = contents(album), ("--recursive", "--write", kind, "--out-dir", tmp_path / "out")
    planned = [
        Path(record["target"]) for record in json_lines(caption(*options, "--dry-run", "--json").stdout)
    ]
    assert len(planned) == 2 and not (tmp_path / "out").exists()
    assert summary(caption(*options)) == "2 done, 0 skipped, 0 failed"
    assert all(path.is_file() for path in planned) and contents(album) == before
    # A model that does not exist shows that none is loaded.
    assert summary(cli("caption", album, *options, "--model", "none.gguf")) == "0 done, 2 skipped, 0 failed"


def captioned(album, kind):
    if kind == "jsonl":
        file = album / "metadata.jsonl"
        return (
            [(row["file_name"], row["text"]) for row in json_lines(file.read_text())] if file.exists() else []
        )
    return [(path.name, path.read_text(encoding="utf-8")) for path in sorted(album.glob(f"*.{kind}"))]


@posix_only
@pytest.mark.skipif(not shutil.which("exiftool"), reason="needs ExifTool")
def test_three_writers_that_are_killed_at_random_lose_nothing():
    command = [sys.executable, "-m", "benchmarks", "archive_soak", "40"]
    soak = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert soak.returncode == 0 and "'embedded': 10" in soak.stdout, soak.stdout + soak.stderr


@pytest.mark.parametrize("kind", ["txt", "xmp", "jsonl"])
def test_a_full_disk_stops_the_run_and_a_rerun_finishes_it(caption, add, album, monkeypatch, kind):
    add("a.jpg", "b.jpg", "c.jpg", "d.jpg")
    syncs = []

    def fill_up(descriptor):
        syncs.append(descriptor)
        if len(syncs) > 2 + (kind == "jsonl"):  # an appended row is noted first
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        result = caption("--write", kind)
    assert result.exit_code == 1 and "No space left" in result.stderr and len(captioned(album, kind)) == 2
    assert summary(caption("--write", kind)) == "2 done, 2 skipped, 0 failed"
    assert len(captioned(album, kind)) == 4 and not list(album.glob(".*"))


def test_shards_write_one_file_at_once_and_datasets_loads_it(add, album, tiny_model, tmp_path):
    names = [f"{folder}/{number} é.jpg" for folder in ("x", "猫") for number in range(20)]
    add(*names)
    command = (
        "caption",
        album,
        "--recursive",
        "--model",
        tiny_model,
        "--threads",
        1,
        "--write",
        "jsonl",
        "--json",
    )
    processes = [start_cli(*command, "--shard", f"{k}/3") for k in (1, 2, 3)]
    shares = [len(process.communicate()[0].splitlines()) for process in processes]
    assert sum(shares) == 40 and min(shares) > 5
    assert sorted(name for name, _ in captioned(album, "jsonl")) == sorted(names)

    import datasets

    loaded = datasets.load_dataset("imagefolder", data_dir=str(album), cache_dir=str(tmp_path / "cache"))[
        "train"
    ]
    assert len(loaded) == 40 and loaded[0]["image"].size == (64, 48) and loaded[0]["text"].endswith(".")


def test_a_users_metadata_keeps_its_rows_and_fields(caption, add, album):
    add("a.jpg", "sub/b.jpg", "c.jpg", "d.jpg")
    mine = (
        '\ufeff{"text": "Mine", "file_name": "./a.jpg"}\r\n\r\n{"file_name":"sub\\\\b.jpg","text":"Also"}\r\n'
    )
    file = album / "metadata.jsonl"
    file.write_bytes(f'{mine}{{"file_name": "c.jpg", "stars": 5}}'.encode())
    assert summary(caption("--recursive", "--write", "jsonl")) == "2 done, 2 skipped, 0 failed"
    text = file.read_bytes().decode()
    third, fourth = json_lines(text.removeprefix(mine))
    assert (third["stars"], fourth["file_name"]) == (5, "d.jpg") and third["text"]
    caption("--recursive", "--write", "jsonl", "--overwrite")
    assert file.read_bytes().count(b"file_name") == 4 and b"Mine" not in file.read_bytes()


def test_what_needs_a_missing_extra_is_counted_by_kind(caption, add, album, tiny_model, monkeypatch):
    for package in ("rawpy", "av"):
        monkeypatch.setitem(sys.modules, package, None)
    add("a.jpg")
    for name in ("a.CR2", "b.nef", "c.MOV", "d.psd", "notes.pdf"):
        (album / name).touch()
    kinds = "passed over 2 camera RAW files, 1 video, 1 PSD picture; install flb-edge[raw,video]"
    result = caption("--write", "txt")
    assert (result.exit_code, summary(result)) == (0, f"1 done, 0 skipped, 0 failed; {kinds}")
    assert summary(caption("--dry-run")) == f"1 to do, 0 skipped, 0 failed; {kinds}"
    named = cli("caption", album / "a.CR2", album / "a.jpg", "--write", "txt", "--model", tiny_model)
    assert "flb-edge[raw]" in named.stderr and summary(named) == "0 done, 1 skipped, 1 failed"


@pytest.mark.parametrize(("kind", "name"), [("txt", "a.txt"), ("xmp", "a.xmp"), ("jsonl", "metadata.jsonl")])
def test_a_read_only_sidecar_is_reported_before_a_model_is_loaded(add, album, kind, name):
    add("a.jpg")
    (album / name).touch(0o444)
    result = cli("caption", album, "--write", kind, "--model", "none.gguf")
    assert "read-only" in result.stderr and summary(result) == "0 done, 0 skipped, 1 failed"


def test_a_gpu_crash_in_a_folder_leaves_the_rest_to_the_cpu(add, album, tiny_model, tmp_path):
    add(*(f"{number}.jpg" for number in range(60)))
    env = at_startup(tmp_path, PRETEND_GPU.replace("FAULT", FAULTS["abort"]).replace("== 2", "== 56"))
    records = json_lines(
        run_cli("caption", album, "--model", tiny_model, "--threads", 1, "--json", env=env).stdout
    )
    assert len({record["file"] for record in records}) == len(records) == 60
    assert (records[0]["device"], records[-1]["device"]) == ("cuda0", "cpu")


@pytest.mark.parametrize(
    "options",
    [("--shard", "0/2"), ("--shard", "3"), ("--redo",), ("--overwrite",), ("--max-chars", 3), ("-",)],
)
def test_wrong_usage(caption, options):
    assert_one_line(caption(*options), 2, "")


@pytest.mark.parametrize("method", ["grounded", "flb"])
@pytest.mark.parametrize("limit", [40, 125])
def test_a_character_limit_gives_a_whole_sentence(smolvlm, method, limit):
    caption = smolvlm.caption(COFFEE, method=method, max_chars=limit)
    assert limit / 4 < len(caption.text) <= limit and caption.text.endswith(".")
    assert all(sighting.name in caption.text.lower() for sighting in caption.objects)


def test_a_long_sentence_is_ended_after_a_clause():
    text = "A red bus drives down the street with a dog on its roof. It is late."
    assert [within_limit(text, limit) for limit in (60, 50, 40)] == [
        "A red bus drives down the street with a dog on its roof.",
        "A red bus drives down the street with a dog.",
        "A red bus drives down the street.",
    ]


@given(
    st.lists(st.sampled_from(["dog", "with", "a", "end.", "x" * 30, "big,"]), min_size=1).map(" ".join),
    st.integers(20, 80),
)
def test_no_limit_is_ever_exceeded(text, limit):
    assert 0 < len(within_limit(text, limit)) <= limit
