"""Each caption belongs to the picture that its source held when it was handed over."""

import io
import time
from itertools import pairwise

import pytest
from PIL import Image, ImageSequence

from flb_edge import InputError
from flb_edge.runtime import batching

COLOURS = ["red", "navy", "white", "orange", "cyan", "yellow"]
PICTURES = [Image.new("RGB", (64, 64), colour) for colour in COLOURS]
OPTIONS = {"method": "plain", "max_tokens": 12}


def encoded(picture):
    picture.save(data := io.BytesIO(), "BMP")
    return data.getvalue()


def one_buffer(folder):
    buffer = io.BytesIO()
    for picture in PICTURES:
        buffer.seek(0)
        buffer.write(encoded(picture))
        buffer.seek(0)
        yield buffer


def one_bytearray(folder):
    data = bytearray(encoded(PICTURES[0]))
    for picture in PICTURES:
        data[:] = encoded(picture)
        yield memoryview(data)


def one_image(folder):
    canvas = PICTURES[0].copy()
    for picture in PICTURES:
        canvas.paste(picture)
        yield canvas


def one_path(folder):
    for picture in PICTURES:
        picture.save(folder / "frame.bmp")
        yield folder / "frame.bmp"


def deleted_files(folder):
    for path in one_path(folder):
        yield str(path)
        path.unlink()


def closed_files(folder):
    for path in one_path(folder):
        with path.open("rb") as file:
            yield file


def frames(folder):
    PICTURES[0].save(folder / "film.tiff", save_all=True, append_images=PICTURES[1:])
    with Image.open(folder / "film.tiff") as film:
        yield from ImageSequence.Iterator(film)


SOURCES = [one_buffer, one_bytearray, one_image, one_path, deleted_files, closed_files, frames]


@pytest.fixture
def expected(tiny):
    texts = [tiny.caption(picture, **OPTIONS).text for picture in PICTURES]
    assert all(one != other for one, other in pairwise(texts))
    return texts


@pytest.mark.parametrize("sources", SOURCES)
def test_a_source_is_read_before_the_next_is_asked_for(tiny, expected, tmp_path, monkeypatch, sources):
    read = batching.read
    monkeypatch.setattr(batching, "read", lambda source: time.sleep(0.01) or read(source))  # a slow disk
    assert [caption.text for _, caption in tiny.caption_many(sources(tmp_path), **OPTIONS)] == expected


@pytest.mark.parametrize("sources", SOURCES)
def test_a_stream_reads_its_source_when_it_is_made(tiny, expected, tmp_path, sources):
    streams = [tiny.stream(source, **OPTIONS) for source in sources(tmp_path)]
    assert ["".join(stream) for stream in streams] == expected


def test_a_stream_of_a_bad_image_raises_when_it_is_read(tiny, tmp_path):
    stream = tiny.stream(tmp_path / "missing.jpg")
    with pytest.raises(InputError, match="cannot read"):
        next(stream)


def test_the_images_before_an_error_in_the_sources_get_their_captions(tiny, expected):
    def sources():
        yield from PICTURES
        raise OSError("the camera was unplugged")

    texts = []
    with pytest.raises(OSError, match="unplugged"):
        for _, caption in tiny.caption_many(sources(), **OPTIONS):
            texts.append(caption.text)
    assert texts == expected


def test_no_images_give_no_captions(tiny):
    assert list(tiny.caption_many([])) == []
