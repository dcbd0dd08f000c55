"""The bytes that make a file's pictures, found without decoding them."""

import hashlib
import re
from collections.abc import Iterator

from flb_edge.collection.embedding.exiftool import Tags
from flb_edge.errors import InputError
from flb_edge.media.boxes import boxes

_JPEG_SEGMENT = re.compile(rb"\xff+([^\0\xff])(..)", re.DOTALL)
_JPEG_METADATA = b"\xe1\xe2\xed"  # EXIF and XMP; ICC and the index of further pictures; IPTC
_PNG_METADATA = (b"iTXt", b"tEXt", b"zTXt", b"eXIf")
_TIFF_PARTS = {"StripOffsets": "StripByteCounts", "TileOffsets": "TileByteCounts"}


def image_digests(data: bytes, tags: Tags) -> list[bytes]:
    """Of every part but the metadata, which is compared as tags."""
    view = memoryview(data)
    if data.startswith(b"\xff\xd8"):
        parts = _jpeg(view)
    elif data.startswith(b"\x89PNG"):
        parts = _png(view)
    else:
        parts = _heic(view) if data[4:8] == b"ftyp" else _tiff(view, tags)
    if not (digests := [hashlib.sha256(part).digest() for part in parts]):
        raise InputError("its image data cannot be found")
    return digests


def _number(data: bytes | memoryview) -> int:
    return int.from_bytes(data, "big")


def _jpeg(data: memoryview) -> Iterator[memoryview]:
    """With all that follows the picture, such as a depth map or a motion photo's clip."""
    start = 2
    while (found := _JPEG_SEGMENT.search(data, start)) and found[1] != b"\xda":
        start = found.start(2) + _number(found[2])
        if found[1] not in _JPEG_METADATA:
            yield data[found.start(1) : start]
    yield data[found.start(1) if found else start :]


def _png(data: memoryview) -> Iterator[memoryview]:
    data = data[8:]
    while data:
        end = len(data) if bytes(data[4:8]) == b"IEND" else 12 + _number(data[:4])
        if data[4:8] not in _PNG_METADATA:
            yield data[:end]
        data = data[end:]


def _tiff(data: memoryview, tags: Tags) -> Iterator[memoryview]:
    """Of every page and preview, and a DNG's sensor data."""
    for key in sorted(tags):
        group, _, name = key.rpartition(":")
        if name in _TIFF_PARTS:
            starts, sizes = (" ".join(tags.get(k, [])).split() for k in (key, f"{group}:{_TIFF_PARTS[name]}"))
            yield from (data[int(start) :][: int(size)] for start, size in zip(starts, sizes, strict=False))


def _heic(data: memoryview) -> Iterator[memoryview]:
    """Each extent that the item location box lists: tiles, thumbnails, depth and gain maps."""
    meta = dict(boxes(dict(boxes(data)).get(b"meta", data[:0])[4:]))
    rest = meta.get(b"iloc", data[:0])

    def take(size: int) -> int:
        nonlocal rest
        value, rest = _number(rest[:size]), rest[size:]
        return value

    version = take(4) >> 24
    (offset_size, length_size), (base_size, index_size) = divmod(take(1), 16), divmod(take(1), 16)
    id_size = 2 if version < 2 else 4
    for _ in range(take(id_size)):
        take(id_size)
        source = meta.get(b"idat", data) if version and take(2) & 1 else data
        take(2)
        base = take(base_size)
        for _ in range(take(2)):
            take(index_size if version else 0)
            part = source[base + take(offset_size) :][: take(length_size)]
            if not re.search(rb"<\?xpacket|<x:xmpmeta|<rdf:RDF|Exif\0\0|\A\0{4}(II\*\0|MM\0\*)", part[:64]):
                yield part
