import io
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from flb_edge import UsageError
from flb_edge.ray_data import BatchCaptioner
from tests.support.helpers import ROOT

needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")
OPTIONS = {"method": "flb", "max_tokens": 6}


def noise(seed):
    return np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_each_kind_of_cell_gets_its_caption_and_a_bad_one_its_error(tiny, tiny_model, tmp_path):
    (path := tmp_path / "a.png").write_bytes(png(noise(0)))
    grey = noise(3)[..., :1]
    cells = [
        (str(path), noise(0)),
        (None, "holds no path"),
        (png(noise(1)), noise(1)),
        (png(noise(1))[:60], "damaged"),
        ({"bytes": png(noise(2)), "path": "elsewhere.png"}, noise(2)),
        ({"bytes": None, "path": str(path)}, noise(0)),
        (str(tmp_path / "gone.png"), "o such file"),
        (noise(3), noise(3)),
        (grey, grey[..., 0]),
        (noise(3) / 255, "8-bit"),
        (noise(3).ravel(), "8-bit"),
    ]
    batch = {"id": np.arange(len(cells)), "image": np.fromiter((cell for cell, _ in cells), object)}
    captioner = BatchCaptioner(tiny_model, column="image", threads=1, **OPTIONS)
    rows = captioner(batch)
    assert list(rows) == ["id", "image", "caption", "caption_error"]
    for (_, expected), caption, error in zip(cells, rows["caption"], rows["caption_error"], strict=True):
        if isinstance(expected, str):
            assert caption == "" and expected in error
        else:
            assert (caption, error) == (tiny.caption(Image.fromarray(expected), **OPTIONS).text, "")
    assert len(set(rows["caption"])) > 2
    assert len(captioner({"image": np.array([], object)})["caption"]) == 0


def test_no_column_is_guessed_or_replaced(tiny_model):
    captioner = BatchCaptioner(tiny_model, threads=1, **OPTIONS)
    with pytest.raises(UsageError, match=r"one of \['url'\]"):
        captioner({"url": np.array(["a"])})
    with pytest.raises(UsageError, match="'caption' would be replaced"):
        captioner({"path": np.array(["a"]), "caption": np.array(["By a person."])})


def test_an_actor_keeps_to_its_share_of_the_cores(tiny_model, monkeypatch):
    monkeypatch.setattr("flb_edge.ray_data.usable_cores", lambda: 8)
    for share, threads in (("3", 3), ("16", 8)):
        monkeypatch.setenv("OMP_NUM_THREADS", share)
        assert BatchCaptioner(tiny_model)._captioner._session.model.llama.n_threads == threads


@contextmanager
def example(*arguments):
    command = [sys.executable, ROOT / "examples/ray_captions.py", *arguments, "--cpus", "1"]
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    with psutil.Popen(command, env=environment, stdin=subprocess.DEVNULL) as run:
        try:
            yield run
            assert run.wait(600) == 0
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in (*run.children(recursive=True), run):
                    process.kill()


def busy_actors(run):
    found = []
    for process in run.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "BatchCaptioner)).submit" in " ".join(process.cmdline()):
                found.append(process)
    return found


@pytest.mark.slow
@needs_ray
def test_every_row_comes_out_once_though_one_of_two_actors_is_killed(tiny_model, tmp_path, capfd):
    (photos := tmp_path / "photos").mkdir()
    for number in range(60):
        (photos / f"{number:02}.png").write_bytes(png(noise(number)) if number % 20 else b"not a picture")
    with example(photos, tmp_path / "out", "--model", tiny_model, "--actors", "2", "--rows", "4") as run:
        deadline = time.monotonic() + 600
        while len(actors := busy_actors(run)) < 2:
            assert run.poll() is None and time.monotonic() < deadline, "two actors never worked at once"
            time.sleep(0.02)
        actors[0].kill()
    assert "will be retried" in "".join(capfd.readouterr())  # the kill met a task
    rows = pq.read_table(tmp_path / "out").sort_by("path").to_pylist()
    assert [row["path"] for row in rows] == sorted(map(str, photos.iterdir()))
    assert [number for number, row in enumerate(rows) if row["caption_error"]] == [0, 20, 40]
    assert all(bool(row["caption"]) != bool(row["caption_error"]) for row in rows)


@pytest.mark.slow
@needs_ray
def test_a_parquet_set_keeps_its_columns(tiny_model, tmp_path):
    images = [{"bytes": png(noise(0)), "path": "a.png"}, None, {"bytes": png(noise(1)), "path": None}]
    given = pa.table({"caption": ["a", "b", "c"], "image": images})
    pq.write_table(given, source := tmp_path / "set.parquet")
    with example(source, tmp_path / "out", "--model", tiny_model, "--parquet-column=image", "--output=new"):
        pass
    rows = pq.read_table(tmp_path / "out").sort_by("caption")
    assert rows.select(given.column_names).to_pylist() == given.to_pylist()
    assert [bool(error) for error in rows["new_error"].to_pylist()] == [False, True, False]
