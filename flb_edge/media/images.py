"""Any file, bytes or PIL image -> the upright RGB picture that a person would see."""

import io
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from flb_edge.errors import InputError
from flb_edge.media import file_kinds
from flb_edge.media.jpeg_ending import decode_if_whole

ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image

MAX_PIXELS = 250_000_000  # phones reach 200 million
MAX_BYTES = 2**30
MIN_SIDE = 8
WORKING_SIDE = 2048  # no detail level looks closer

# Pillow can open more, but some of that (EPS) runs an outside program on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP", "JPEG2000", "PPM")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_JPEG_XL_SIGNATURES = (b"\xff\x0a", b"\x00\x00\x00\x0cJXL ")
_RAW_REFUSAL = "camera RAW files are not supported"  # most open as TIFFs, and show only a thumbnail
_pillow_settings = threading.Lock()
if sys.platform != "win32":  # or a forked process could inherit it held
    os.register_at_fork(
        before=_pillow_settings.acquire,
        after_in_parent=_pillow_settings.release,
        after_in_child=_pillow_settings.release,
    )


def load_image(source: ImageSource, *, max_side: int | None = None) -> Image.Image:
    """Decode `source` to upright 8-bit sRGB on white, shrunk to `max_side` if that is given."""
    with _as_input_errors(), _own_pixel_limit():
        if isinstance(source, Image.Image):
            _check(source)
            source.load()
            return _as_seen(source, max_side)
        return _as_seen(_decode(_read(source)), max_side)


def load_photo(path: Path, *, max_side: int = WORKING_SIDE) -> Image.Image:
    """`load_image`, for one file among many: an error names it."""
    try:
        return load_image(path, max_side=max_side)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


@contextmanager
def opened(path: str) -> Iterator[ImageFile.ImageFile]:
    """A photo whose header and metadata can be read. Its pixels are not decoded."""
    with _as_input_errors(), _own_pixel_limit():
        try:
            image = Image.open(path, formats=_FORMATS)
        except OSError:  # HEIC, or a fault that the full path will name
            image = _open(_read(path))
        with image:
            yield image


def count_pixels(data: bytes) -> int:
    """From the header alone."""
    with _as_input_errors(), _own_pixel_limit(), _open(data) as image:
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


def _read(source: str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        _check_bytes(len(source))
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        data = io.BytesIO()
        while piece := source.read(2**20):  # a read reserves all that it asks for
            _check_bytes(data.tell() + data.write(piece))
        return data.getvalue()
    if Path(source).suffix.lower() in file_kinds.RAW:
        raise InputError(_RAW_REFUSAL)
    try:
        with Path(source).open("rb") as file:
            _check_bytes(os.fstat(file.fileno()).st_size)
            return _read(file)
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}") from error


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"file too large: the limit is {MAX_BYTES // 2**30} GiB")


def _decode(data: bytes) -> Image.Image:
    image = _open(data)
    _check(image)
    try:
        image.load()
    except OSError:
        if image.format == "JPEG" and (whole := decode_if_whole(data)):
            return whole
        raise
    return image


def _open(data: bytes) -> ImageFile.ImageFile:
    if not data:
        raise InputError("the file is empty")
    if data.startswith(b"II*\0") and data[8:11] == b"CR\2":  # Canon's
        raise InputError(_RAW_REFUSAL)
    with suppress(UnidentifiedImageError):
        return _past_thumbnails(Image.open(io.BytesIO(data), formats=_FORMATS))
    if data[4:8] == b"ftyp" and b"avif" in data[8:32]:
        raise InputError("this AVIF file is damaged or of a kind that is not supported")
    if data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS:
        return _open_heif(data)
    if data.startswith(_JPEG_XL_SIGNATURES):
        raise InputError("the JPEG XL format is not supported")
    raise InputError("not an image, or its format is not supported")


def _open_heif(data: bytes) -> ImageFile.ImageFile:
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise InputError("HEIC needs the heic extra: install flb-edge[heic]") from error
    return HeifImageFile(io.BytesIO(data))


def _past_thumbnails(image: ImageFile.ImageFile) -> ImageFile.ImageFile:
    with suppress(EOFError):
        while _is_thumbnail(image) and not _is_raw(image):
            image.seek(image.tell() + 1)
    return image


def _is_thumbnail(image: Image.Image) -> bool:
    return isinstance(image, TiffImageFile) and bool(image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1)


def _is_raw(image: Image.Image) -> bool:
    """As in DNG and TIFF/EP, where the first picture is a thumbnail and the sensor's data lies below it."""
    return isinstance(image, TiffImageFile) and (
        ExifTags.Base.DNGVersion in image.tag_v2
        or (_is_thumbnail(image) and ExifTags.Base.SubIFDs in image.tag_v2)
    )


def _check(image: Image.Image) -> None:
    if _is_raw(image):
        raise InputError(_RAW_REFUSAL)
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise InputError(f"image too large: {width}x{height}; the limit is {MAX_PIXELS // 10**6} megapixels")
    if min(width, height) < MIN_SIDE:
        raise InputError(f"image too small to describe: {width}x{height}; each side needs {MIN_SIDE} pixels")


def _as_seen(image: Image.Image, max_side: int | None) -> Image.Image:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    profile = image.info.get("icc_profile")
    image = _to_8_bits(image)
    if image.has_transparency_data:
        image = image.convert("RGBA")
    elif image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    # Shrinking comes early, so that a huge photo is not copied at full size.
    if max_side is not None and max(image.size) > max_side:
        width, height = (max(MIN_SIDE, round(side * max_side / max(image.size))) for side in image.size)
        image = image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=2.0)
    seen = Image.new("RGB", image.size, "white")
    seen.paste(_to_srgb(image, profile), mask=image if image.mode == "RGBA" else None)
    seen.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(seen, in_place=True)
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
