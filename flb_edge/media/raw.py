"""Camera RAW, through LibRaw."""

import io
import re
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, TiffImagePlugin

from flb_edge.errors import InputError
from flb_edge.media import extras
from flb_edge.media.limits import check_size

if TYPE_CHECKING:
    from rawpy import RawPy

_Tag = ExifTags.Base
PREVIEW_SIDE = 1024  # twice what the default detail looks at
# Canon's three, Fujifilm's, Olympus's, Panasonic's, Minolta's, Sigma's and Phase One's.
_SIGNATURE = re.compile(
    rb"II\*\0....CR\x02|....ftypcrx |II....HEAPCCDR|FUJIFILM|IIR[OS]|MMOR|IIU\0|\0MRM|FOVb|II\*\0....IIII",
    re.DOTALL,
)
_TIFF_HEADER = re.compile(rb"II\*\0|MM\0\*")
_SENSOR_DATA = (32803, 34892)  # as a TIFF's photometric interpretation
_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # EXIF's, for each of LibRaw's flips
_HEAD_BYTES = 2**20
_IPTC_RESOURCE = 0x0404


def is_raw(file: IO[bytes]) -> bool:
    """By content. Many kinds open as TIFFs, and then show only a thumbnail."""
    file.seek(0)
    head = file.read(16)
    if not _TIFF_HEADER.match(head) or _SIGNATURE.match(head):
        return bool(_SIGNATURE.match(head))
    file.seek(0)
    (tags := Image.Exif()).load_from_fp(file)
    return has_raw_tags(tags)


def has_raw_tags(tags: Image.Exif) -> bool:
    return (
        _Tag.DNGVersion in tags
        or tags.get(_Tag.PhotometricInterpretation) in _SENSOR_DATA
        or bool(tags.get(_Tag.NewSubfileType, 0) & 1 and _Tag.SubIFDs in tags)
    )


def decode(data: bytes) -> Image.Image:
    """The camera's preview with its orientation, or if that is small, a development at half size."""
    with _opened(data) as raw:
        sizes = raw.sizes
        preview = _preview(raw, min(PREVIEW_SIDE, max(sizes.width, sizes.height) // 2))
        if preview is None:
            pixels = _develop(raw)
            # LibRaw makes up what a file lacks, but some cameras overstate their data. Padding tells which.
            if (lacking := _end_of_strips(data) - len(data)) > 0:
                with _opened(data + b"\x5a" * min(lacking, len(data))) as padded:
                    if not np.array_equal(pixels, _develop(padded)):
                        raise InputError("this camera RAW file is damaged: it is cut short")
            return Image.fromarray(pixels.squeeze())
    is_turned = preview.height > preview.width and sizes.height < sizes.width and sizes.flip & 4
    preview.getexif()[_Tag.Orientation] = 1 if is_turned else _ORIENTATIONS[sizes.flip & 7]
    return preview


def count_pixels(data: bytes) -> int:
    with _opened(data) as raw:
        return raw.sizes.width * raw.sizes.height


def header(file: IO[bytes]) -> Image.Image:
    """A blank picture with the file's EXIF, XMP and IPTC. It needs no extra, and reads little of the file."""
    file.seek(0)
    head, image = file.read(_HEAD_BYTES), Image.new("1", (1, 1))
    exif = image.getexif()
    if head[:2] in (b"II", b"MM") and b"HEAP" not in head[:16]:  # a TIFF, whatever its magic number
        exif.endian = "<" if head[:2] == b"II" else ">"
        exif.load_from_fp(file, struct.unpack(f"{exif.endian}I", head[4:8])[0])
    elif inner := _TIFF_HEADER.search(head):
        exif.load(head[inner.start() :])
        if (box := head.find(b"CMT2")) > 0:  # where a CR3 has the rest
            (rest := Image.Exif()).load(head[box + 4 :])
            exif.update(rest)
    packet = re.search(rb"<x:xmpmeta.*?</x:xmpmeta>", head, re.DOTALL)
    image.info["xmp"] = exif.get(TiffImagePlugin.XMP) or (packet[0] if packet else b"")
    iptc = exif.get(TiffImagePlugin.IPTC_NAA_CHUNK, b"")
    if not isinstance(iptc, bytes):  # Adobe declares these bytes as numbers
        iptc = np.array(iptc, f"{exif.endian}u4").tobytes()
    image.info["photoshop"] = {_IPTC_RESOURCE: iptc}
    return image


@contextmanager
def _opened(data: bytes) -> Iterator["RawPy"]:
    extras.require("raw")
    import rawpy

    try:
        with rawpy.RawPy() as raw:
            raw.open_buffer(io.BytesIO(data))
            check_size(raw.sizes.width, raw.sizes.height)
            yield raw
    except rawpy.LibRawError as error:
        raise InputError("this camera RAW file is damaged, or of a kind that LibRaw does not read") from error


def _develop(raw: "RawPy") -> NDArray[np.uint8]:
    """On a thread that ends, and OpenMP's with it. They would hang a process that is forked later."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(raw.postprocess, half_size=True, use_camera_wb=True).result()


def _end_of_strips(data: bytes) -> int:
    """Where a TIFF's directories say that its data ends."""
    if not _TIFF_HEADER.match(data):
        return 0
    (tags := Image.Exif()).load_from_fp(file := io.BytesIO(data))
    ends = [0]
    for directory in (None, *np.ravel(tags.get(_Tag.SubIFDs, ()))):
        if directory:
            tags.load_from_fp(file, int(directory))
        for pair in ((_Tag.StripOffsets, _Tag.StripByteCounts), (_Tag.TileOffsets, _Tag.TileByteCounts)):
            ends += map(sum, zip(*(np.ravel(tags.get(tag, ())).tolist() for tag in pair), strict=False))
    return max(ends)


def _preview(raw: "RawPy", least_side: int) -> Image.Image | None:
    import rawpy

    with suppress(rawpy.LibRawNonFatalError, OSError):
        data = raw.extract_thumb().data
        image: Image.Image
        if isinstance(data, bytes):
            image = Image.open(io.BytesIO(data), formats=["JPEG"])
        else:
            image = Image.fromarray(data.squeeze())
        if max(image.size) >= least_side:
            image.load()
            return image
    return None
