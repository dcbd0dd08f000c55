"""SmolVLM's tiling, as transformers does it. mtmd's own never gives a single tile."""

import math

from PIL import Image

from flb_edge.options import Detail

TILES_ACROSS: dict[Detail, int] = {"low": 1, "medium": 2, "high": 4}
_AROUND = "<fake_token_around_image>"


def tile(image: Image.Image, side: int, detail: Detail) -> list[str | Image.Image]:
    """Square tiles of `side` pixels, between the markup that tells the model where each belongs."""
    parts: list[str | Image.Image] = []
    if detail != "low":
        image = image.resize(_scaled(image.size, side * TILES_ACROSS[detail]), Image.Resampling.LANCZOS)
        columns, rows = _grid(image.size, side)
        image = image.resize((columns * side, rows * side), Image.Resampling.LANCZOS)
        for row in range(rows):
            for column in range(columns):
                box = (column * side, row * side, (column + 1) * side, (row + 1) * side)
                parts += [f"{_AROUND}<row_{row + 1}_col_{column + 1}>", image.crop(box)]
            parts.append("\n\n" if row == rows - 1 else "\n")
    return [*parts, f"{_AROUND}<global-img>", image.resize((side, side), Image.Resampling.LANCZOS), _AROUND]


def _scaled(size: tuple[int, int], longest: int) -> tuple[int, int]:
    shortest = int(longest * min(size) / max(size))
    shortest = max(1, shortest + shortest % 2)
    return (longest, shortest) if size[0] >= size[1] else (shortest, longest)


def _grid(size: tuple[int, int], side: int) -> tuple[int, int]:
    return math.ceil(size[0] / side), math.ceil(size[1] / side)
