"""Tells a JPEG that lacks only its end marker from one that lacks part of its picture."""

import io
import re

from PIL import Image, ImageChops
from PIL.JpegImagePlugin import JpegImageFile

_END = b"\xff\xd9"
_START_OF_SCAN = b"\xff\xda"
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_NOISE = bytes(range(254, 0, -3))


def decode_if_whole(data: bytes, least_size: tuple[int, int]) -> Image.Image | None:
    """Given an end marker, libjpeg makes up whatever is missing, and Pillow does not pass on its warning.

    So the file is decoded with two different endings. Only a whole picture is the same with both.
    """
    # An unfinished download can be filled up with zeros. One zero may be the picture's own.
    data = data[: len(data.rstrip(b"\0")) + 1].removesuffix(b"\xff")
    image = JpegImageFile(io.BytesIO(data + _END))
    if _coefficients(data, "progressive" in image.info) < 64 * image.layers:
        return None
    restarts = len(_RESTART.findall(data, data.rfind(_START_OF_SCAN)))
    next_restart = bytes([0xFF, 0xD0 + restarts % 8])
    other = JpegImageFile(io.BytesIO(data + _NOISE + next_restart + _NOISE + _END))
    if ImageChops.difference(image, other).getbbox(alpha_only=False):
        return None
    whole = JpegImageFile(io.BytesIO(data + _END))
    whole.draft(None, least_size)  # as the file would be decoded if it had its marker
    whole.load()
    return whole


def _coefficients(data: bytes, is_progressive: bool) -> int:
    """How many the scans give in full, of 64 for each component. A file can be cut between two scans."""
    given: set[tuple[int, int]] = set()
    end = 0
    while marker := _SEGMENT.search(data, end):
        start = marker.end()
        end = start + int.from_bytes(data[start : start + 2], "big")
        if marker[0] == _START_OF_SCAN and end <= len(data):
            first, last, precision = data[end - 3 : end] if is_progressive else (0, 63, 0)
            if not precision & 0x0F:
                given |= {(c, n) for c in data[start + 3 : end - 3 : 2] for n in range(first, last + 1)}
    return len(given)
