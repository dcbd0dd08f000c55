"""The sizes of picture that are read."""

from flb_edge.errors import InputError

MAX_PIXELS = 250_000_000  # phones reach 200 million
MIN_SIDE = 8


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"image too large: {width}x{height}; the limit is {MAX_PIXELS // 10**6} megapixels")
    if min(width, height) < MIN_SIDE:
        raise InputError(f"image too small to describe: {width}x{height}; each side needs {MIN_SIDE} pixels")


def shrunk(size: tuple[int, int], max_side: int | None) -> tuple[int, int]:
    if max_side is None or max(size) <= max_side:
        return size
    width, height = (max(MIN_SIDE, round(side * max_side / max(size))) for side in size)
    return width, height
