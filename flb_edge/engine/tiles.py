"""How each family's own processor scales and cuts a picture, and the markup that it puts round the tiles.

mtmd's ways differ: it never gives SmolVLM a single tile, pads what Gemma 3 and InternVL stretch, and takes
no limit for one picture. So it is handed finished tiles, which it leaves as they are.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from PIL import Image
from PIL.Image import Resampling

from flb_edge.options import Detail

Parts = list[str | Image.Image]
Layout = Callable[[Image.Image, Detail], Parts]
Size = tuple[int, int]

TILES_ACROSS: dict[Detail, int] = {"low": 1, "medium": 2, "high": 4}
_AROUND = "<fake_token_around_image>"
_CELL = 32  # pixels across one token of Qwen3-VL or LFM2-VL
_FEWEST_CELLS, _CELLS_PER_TILE = 64, 256


def choose_layout(kind: str, metadata: Mapping[str, Any]) -> Layout | None:
    """None for a family that is left to mtmd."""
    side = metadata.get("clip.vision.image_size", 0)
    match kind:
        case "idefics3":
            return partial(smolvlm, side)
        case "mlp" if "clip.vision.image_grid_pinpoints" not in metadata:
            return partial(llava, side, tuple(int(255 * mean) for mean in metadata["clip.vision.image_mean"]))
        case "gemma3":
            return partial(gemma3, side)
        case "internvl":
            return partial(internvl, side, metadata.get("clip.vision.preproc_max_tiles", 12))
        case "qwen3vl_merger":
            return qwen3_vl
        case "lfm2":
            return partial(
                lfm2_vl,
                metadata.get("clip.vision.preproc_tile_size", 512),
                metadata.get("clip.vision.preproc_max_tiles", 10),
                Resampling[metadata.get("clip.vision.image_resize_algo", "bilinear").upper()],
            )
    return None


def smolvlm(side: int, image: Image.Image, detail: Detail) -> Parts:
    parts: Parts = []
    if detail != "low":
        image = image.resize(_scaled(image.size, side * TILES_ACROSS[detail]), Resampling.LANCZOS)
        columns, rows = (math.ceil(length / side) for length in image.size)
        image = image.resize((columns * side, rows * side), Resampling.LANCZOS)
        for row, column, tile in _cut(image, side):
            parts += [f"{_AROUND}<row_{row}_col_{column}>", tile]
            if column == columns:
                parts.append("\n\n" if row == rows else "\n")
    return [*parts, f"{_AROUND}<global-img>", image.resize((side, side), Resampling.LANCZOS), _AROUND]


def llava(side: int, background: tuple[int, ...], image: Image.Image, detail: Detail) -> Parts:
    """Padded, as in LLaVA-1.5's training. Cropping would hide the picture's edges."""
    square = Image.new("RGB", (max(image.size),) * 2, background)
    square.paste(image, ((square.width - image.width) // 2, (square.height - image.height) // 2))
    return [square.resize((side, side), Resampling.BICUBIC)]


def gemma3(side: int, image: Image.Image, detail: Detail) -> Parts:
    return ["\n\n<start_of_image>", image.resize((side, side), Resampling.BILINEAR), "<end_of_image>\n\n"]


def internvl(side: int, most_tiles: int, image: Image.Image, detail: Detail) -> Parts:
    columns, rows = _closest_grid(image.size, side, 1, min(most_tiles, TILES_ACROSS[detail] ** 2))
    stretched = image.resize((columns * side, rows * side), Resampling.BICUBIC)
    tiles = [tile for _, _, tile in _cut(stretched, side)]
    if len(tiles) > 1:
        tiles.append(image.resize((side, side), Resampling.BICUBIC))
    return ["<img>", *tiles, "</img>\n"]


def qwen3_vl(image: Image.Image, detail: Detail) -> Parts:
    size = _in_cells(image.size, _CELLS_PER_TILE * TILES_ACROSS[detail] ** 2)
    return ["<|vision_start|>", image.resize(size, Resampling.BICUBIC), "<|vision_end|>"]


def lfm2_vl(side: int, most_tiles: int, resampling: Resampling, image: Image.Image, detail: Detail) -> Parts:
    parts: Parts = []
    most_tiles = min(most_tiles, TILES_ACROSS[detail] ** 2)
    cells = math.prod(round(length / _CELL) for length in image.size)
    if most_tiles > 1 and cells > 2 * _CELLS_PER_TILE:
        columns, rows = _closest_grid(image.size, side, 2, most_tiles)
        for row, column, tile in _cut(image.resize((columns * side, rows * side), resampling), side):
            parts += [f"<|img_row_{row}_col_{column}|>", tile]
        parts.append("<|img_thumbnail|>")
    whole = image.resize(_in_cells(image.size, _CELLS_PER_TILE), resampling)
    return ["<|image_start|>", *parts, whole, "<|image_end|>"]


def _cut(image: Image.Image, side: int) -> Iterator[tuple[int, int, Image.Image]]:
    """Each tile with its row and column, counted from 1."""
    for row, top in enumerate(range(0, image.height, side), 1):
        for column, left in enumerate(range(0, image.width, side), 1):
            yield row, column, image.crop((left, top, left + side, top + side))


def _scaled(size: Size, longest: int) -> Size:
    shortest = int(longest * min(size) / max(size))
    shortest = max(1, shortest + shortest % 2)
    return (longest, shortest) if size[0] >= size[1] else (shortest, longest)


def _closest_grid(size: Size, side: int, fewest: int, most: int) -> Size:
    """The columns and rows nearest in shape. Of equals, the largest that the pixels would half fill."""
    width, height = size

    def rank(grid: Size) -> tuple[float, int]:
        count = math.prod(grid)
        fills = 2 * width * height > count * side**2
        return abs(width / height - grid[0] / grid[1]), -count if fills else count

    counts = range(1, most + 1)
    return min(((c, r) for c in counts for r in counts if fewest <= c * r <= most), key=rank)


def _in_cells(size: Size, most: int) -> Size:
    """The nearest size in whole tokens, scaled if it has too many or too few."""
    width, height = size
    across = [max(1, round(length / _CELL)) for length in size]
    if math.prod(across) > most:
        shrink = math.sqrt(width * height / (most * _CELL**2))
        across = [max(1, math.floor(length / shrink / _CELL)) for length in size]
    elif math.prod(across) < _FEWEST_CELLS:
        grow = math.sqrt(_FEWEST_CELLS * _CELL**2 / (width * height))
        across = [math.ceil(length * grow / _CELL) for length in size]
    return across[0] * _CELL, across[1] * _CELL
