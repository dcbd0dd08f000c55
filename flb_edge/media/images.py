"""Any file, bytes or PIL image -> the upright RGB picture that a person would see."""

import io
import math
import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import TiffImageFile

from flb_edge.errors import InputError
from flb_edge.media import extras, file_kinds, jpeg_xl, raw, video
from flb_edge.media.jpeg_ending import decode_if_whole
from flb_edge.media.limits import MAX_PIXELS, check_size, shrunk

_Encoded = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
ImageSource = _Encoded | Image.Image | video.Clip

MAX_BYTES = 2**30
WORKING_SIDE = 2048  # no detail level looks closer
_NEARLY = 0.97  # so that half of a phone's 4,000 pixels will do

# Pillow can open more, but some of that (EPS) runs an outside program on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP", "JPEG2000", "PPM")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_PHOTO = re.compile(rb"\x89PNG|GIF8|BM|RIFF....WEBP|....ftyp(hei|avif|mif1)|\xff\xd8\xff", re.DOTALL)
_pillow_settings = threading.Lock()
if sys.platform != "win32":  # or a forked process could inherit it held
    os.register_at_fork(
        before=_pillow_settings.acquire,
        after_in_parent=_pillow_settings.release,
        after_in_child=_pillow_settings.release,
    )


def load_image(source: ImageSource, *, max_side: int | None = None) -> Image.Image:
    """Decode `source` to upright 8-bit sRGB on white, shrunk to fit `max_side` if that is given.

    A clip gives its most typical frame.
    """
    media = load_media(source, max_side=max_side)
    return media.typical if isinstance(media, video.Clip) else media


def load_media(
    source: ImageSource, *, max_side: int | None = None, frames: int = video.FRAMES, copy: bool = True
) -> Image.Image | video.Clip:
    """`load_image`, but a clip gives up to `frames` frames that differ.

    Without `copy`, a PIL image that needs no change is returned itself.
    """
    if isinstance(source, video.Clip):
        return source
    if isinstance(source, Image.Image):
        with _as_input_errors(), _own_pixel_limit():
            _check(source)
            source.load()
            return source if not copy and _is_as_seen(source, max_side) else _as_seen(source, max_side)
    with _as_input_errors(), _seekable(source) as file:
        if _is_video(file, source):
            return video.read_clip(file, frames, max_side)
        with _own_pixel_limit():
            return _as_seen(_decode(file, source, max_side), max_side)


def load_photo(path: Path, *, max_side: int = WORKING_SIDE) -> Image.Image:
    """`load_image`, for one file among many: an error names it."""
    try:
        return load_image(path, max_side=max_side)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


@contextmanager
def opened(path: str) -> Iterator[Image.Image]:
    """A file whose header and metadata can be read. Its pixels are not to be used."""
    with _as_input_errors(), _seekable(path) as file, _own_pixel_limit():
        if _is_video(file, path):
            yield video.header(file)
        elif _is_raw(file, path):
            yield raw.header(file)
        else:
            try:
                image: Image.Image = Image.open(file, formats=_FORMATS)
            except OSError:  # HEIC, or a fault that the full path will name
                image = _open(_read(file))
            if not _is_thumbnail(image):
                check_size(*image.size)
            yield image


def is_raw_or_video(path: str) -> bool:
    """Whether its content bears out its extension."""
    with suppress(InputError), _as_input_errors(), _seekable(path) as file, _own_pixel_limit():
        if video.is_video(_head(file)) or raw.is_raw(file):
            return True
        return _is_named(path, file_kinds.RAW) and bool(raw.count_pixels(_read(file)))
    return False


def count_pixels(data: bytes) -> int:
    """From the header alone."""
    with _as_input_errors(), _own_pixel_limit():
        if raw.is_raw(io.BytesIO(data)):
            return raw.count_pixels(data)
        if data.startswith(jpeg_xl.SIGNATURES):
            return math.prod(jpeg_xl.size(data))
        with _open(data) as image:
            _check(image)
            return image.width * image.height


@contextmanager
def _as_input_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError("not enough memory to decode the image") from error
    except Exception as error:  # decoders raise many types on damaged files
        raise InputError(f"damaged or unreadable image: {' '.join(str(error).split())}") from error


@contextmanager
def _own_pixel_limit() -> Iterator[None]:
    """Pillow's limit is process-wide and refuses real phone photos, so it is raised only meanwhile."""
    with _pillow_settings, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about odd EXIF and the like: nothing to act on
        previous, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
        try:
            yield
        except Image.DecompressionBombError as error:
            raise InputError(f"image too large: the limit is {MAX_PIXELS // 10**6} megapixels") from error
        finally:
            Image.MAX_IMAGE_PIXELS = previous


@contextmanager
def _seekable(source: _Encoded) -> Iterator[IO[bytes]]:
    if isinstance(source, bytes | bytearray | memoryview):
        _check_bytes(len(source))
        yield io.BytesIO(source)
    elif isinstance(source, str | os.PathLike):
        try:
            file = Path(source).open("rb")  # noqa: SIM115
        except OSError as error:
            raise InputError(f"cannot read the file: {error.strerror}") from error
        with file:
            yield file if file.seekable() else _buffered(file)
    else:
        yield _buffered(source)


def _buffered(stream: IO[bytes]) -> IO[bytes]:
    data = io.BytesIO()
    while piece := stream.read(2**20):  # a read reserves all that it asks for
        _check_bytes(data.tell() + data.write(piece))
    return data


def _read(file: IO[bytes]) -> bytes:
    _check_bytes(size := file.seek(0, os.SEEK_END))
    file.seek(0)
    return file.read(size)


def _head(file: IO[bytes]) -> bytes:
    file.seek(0)
    head = file.read(video.HEAD_BYTES)
    file.seek(0)
    if not head:
        raise InputError("the file is empty")
    return head


def _is_named(source: _Encoded, extensions: tuple[str, ...]) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in extensions


def _is_video(file: IO[bytes], source: _Encoded) -> bool:
    head = _head(file)
    return not _PHOTO.match(head) and (video.is_video(head) or _is_named(source, file_kinds.VIDEO))


def _is_raw(file: IO[bytes], source: _Encoded) -> bool:
    """The oldest kinds have no signature, and LibRaw knows them by their length."""
    return not _PHOTO.match(_head(file)) and (raw.is_raw(file) or _is_named(source, file_kinds.RAW))


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"file too large: the limit is {MAX_BYTES // 2**30} GiB")


def _decode(file: IO[bytes], source: _Encoded, max_side: int | None) -> Image.Image:
    data = _read(file)
    if _is_raw(file, source):
        return raw.decode(data)
    image = _open(data)
    _check(image)
    least = shrunk(image.size, max_side and round(_NEARLY * max_side))
    if isinstance(image, JpegImageFile):  # it can be decoded at a half, a quarter or an eighth of its size
        image.draft(None, least)
    try:
        image.load()
    except OSError:
        if image.format == "JPEG" and (whole := decode_if_whole(data, least)):
            return whole
        raise
    return image


def _open(data: bytes) -> Image.Image:
    if not data:
        raise InputError("the file is empty")
    if data.startswith(jpeg_xl.SIGNATURES):
        return jpeg_xl.decode(data)
    with suppress(UnidentifiedImageError):
        return _past_thumbnails(Image.open(io.BytesIO(data), formats=_FORMATS))
    if data[4:8] == b"ftyp" and b"avif" in data[8:32]:
        raise InputError("this AVIF file is damaged or of a kind that is not supported")
    if data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS:
        extras.require("heic")
        from pillow_heif import HeifImageFile

        return HeifImageFile(io.BytesIO(data))
    raise InputError("not an image, or its format is not supported")


def _past_thumbnails(image: ImageFile.ImageFile) -> ImageFile.ImageFile:
    with suppress(EOFError):
        while _is_thumbnail(image):
            image.seek(image.tell() + 1)
    return image


def _is_thumbnail(image: Image.Image) -> bool:
    return isinstance(image, TiffImageFile) and bool(image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1)


def _check(image: Image.Image) -> None:
    if isinstance(image, TiffImageFile) and raw.has_raw_tags(image.getexif()):
        raise InputError("Pillow opens only the thumbnail of a camera RAW file: give the file itself")
    check_size(*image.size)


def _is_as_seen(image: Image.Image, max_side: int | None) -> bool:
    is_plain = image.mode == "RGB" and not image.info and not image.getexif()
    return is_plain and shrunk(image.size, max_side) == image.size


def _as_seen(image: Image.Image, max_side: int | None) -> Image.Image:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    profile = image.info.get("icc_profile")
    image = _to_8_bits(image)
    if image.has_transparency_data:
        image = image.convert("RGBA")
    elif image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    # Shrinking comes early, so that a huge photo is not copied at full size.
    if (size := shrunk(image.size, max_side)) != image.size:
        image = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2.0)
    seen = Image.new("RGB", image.size, "white")
    seen.paste(_to_srgb(image, profile), mask=image if image.mode == "RGBA" else None)
    seen.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(seen, in_place=True)
    seen.getexif().clear()
    return seen


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scale deep greys, which Pillow's own conversion would clip to white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image)
    peak = float(np.nanmax(values))
    # 32-bit files do not say what white is: take the first usual range that holds them.
    ranges = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
    white = next((top for top in ranges if peak <= top), peak)
    scaled = np.nan_to_num(values.astype(np.float32) * (255 / white)).round().clip(0, 255).astype(np.uint8)
    if "transparency" in image.info:
        scaled[values == image.info["transparency"]] = 255
    return Image.fromarray(scaled)


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        with suppress(ImageCms.PyCMSError):  # viewers ignore a broken profile too
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    return image.convert("RGB")
