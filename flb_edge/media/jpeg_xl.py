"""JPEG XL, through pillow-jxl-plugin's decoder."""

import io
import re

from PIL import ExifTags, Image

from flb_edge.errors import InputError
from flb_edge.media import extras
from flb_edge.media.boxes import boxes
from flb_edge.media.limits import check_size

SIGNATURES = (b"\xff\x0a", b"\x00\x00\x00\x0cJXL ")
_METADATA, _METADATA_BYTES = (b"xml ", b"Exif"), 2**24
_RATIOS = (1, 12 / 10, 4 / 3, 3 / 2, 16 / 9, 5 / 4, 2)


def decode(data: bytes) -> Image.Image:
    """Not with the plugin's image class, which drops XMP and lets EXIF turn an upright picture again."""
    extras.require("jxl")
    import brotli
    from pillow_jxl import Decoder

    check_size(*size(data))
    try:
        is_jpeg, info, pixels, profile, _ = Decoder()(data)
    except RuntimeError as error:
        raise InputError("this JPEG XL file is damaged or of a kind that is not supported") from error
    if is_jpeg:  # the very file that it was made from
        return Image.open(io.BytesIO(pixels), formats=["JPEG"])
    image = Image.frombytes(info.mode.replace("F;16", "F"), (info.width, info.height), pixels)
    found = {}
    for kind, content in () if data.startswith(SIGNATURES[0]) else boxes(memoryview(data)):
        if kind == b"brob" and content[:4] in _METADATA:
            inflate = brotli.Decompressor().process
            found[bytes(content[:4])] = inflate(content[4:], output_buffer_limit=_METADATA_BYTES)
        elif kind in _METADATA:
            found[kind] = bytes(content)
    image.info.update(icc_profile=bytes(profile or b""), xmp=found.get(b"xml ", b""))
    if exif := re.search(rb"(II\*\0|MM\0\*).*", found.get(b"Exif", b""), re.DOTALL):
        image.info["exif"] = exif[0]
    image.getexif()[ExifTags.Base.Orientation] = 1
    return image


def size(data: bytes) -> tuple[int, int]:
    """From the header, since the decoder allocates whatever that asks for."""
    stream = memoryview(data)
    if not data.startswith(SIGNATURES[0]):
        parts = (part[4 * (kind == b"jxlp") :] for kind, part in boxes(stream) if kind in (b"jxlc", b"jxlp"))
        stream = memoryview(b"".join(part[:12] for part in parts))
    bits = int.from_bytes(stream[2:12], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def side() -> int:
        return 8 * (take(5) + 1) if is_small else take((9, 13, 18, 30)[take(2)]) + 1

    is_small = take(1)
    height, ratio = side(), take(3)
    return int(height * _RATIOS[ratio - 1]) if ratio else side(), height
