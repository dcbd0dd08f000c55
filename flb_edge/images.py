"""Any file, bytes or PIL image -> the upright RGB picture that a person would see."""

import io
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps, UnidentifiedImageError

from flb_edge.errors import InputError

ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image

MAX_PIXELS = 250_000_000  # phones reach 200 million
MAX_BYTES = 2**30
MIN_SIDE = 8
WORKING_SIDE = 2048  # no detail level looks closer

# Pillow can open more, but some of that (EPS) runs an outside program on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP", "JPEG2000", "PPM")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_JPEG_XL_SIGNATURES = (b"\xff\x0a", b"\x00\x00\x00\x0cJXL ")
_pillow_settings = threading.Lock()


def load_image(source: ImageSource, *, max_side: int | None = None) -> Image.Image:
    """Decode `source` to upright 8-bit sRGB on white, shrunk to `max_side` if that is given."""
    with _as_input_errors(), _own_pixel_limit():
        image = source if isinstance(source, Image.Image) else _open(_read(source))
        _check_size(image)
        image.load()
        return _as_seen(image, max_side)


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
        _check_size(image)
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
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        data = source.read(MAX_BYTES + 1)
        _check_bytes(len(data))
        return data
    try:
        with Path(source).open("rb") as file:
            _check_bytes(os.fstat(file.fileno()).st_size)
            return _read(file)
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}") from error


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"file too large: the limit is {MAX_BYTES // 2**30} GiB")


def _open(data: bytes) -> ImageFile.ImageFile:
    if not data:
        raise InputError("the file is empty")
    with suppress(UnidentifiedImageError):
        return Image.open(io.BytesIO(data), formats=_FORMATS)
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


def _check_size(image: Image.Image) -> None:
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
