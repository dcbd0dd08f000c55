"""Each family's tiles, pixel for pixel against its image processor in transformers."""

import numpy as np
import pytest
import transformers
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image
from transformers.image_utils import OPENAI_CLIP_MEAN

from flb_edge.engine.tiles import choose_layout
from tests.families.references import lfm2_image_processor

GRAIN = Image.fromarray(np.random.default_rng(0).integers(0, 256, (2048, 2048, 3), np.uint8))
SIZES = st.tuples(st.integers(11, 2048), st.integers(11, 2048))
DETAILS = st.sampled_from(["low", "medium", "high"])
RAW = {"do_rescale": False, "do_normalize": False}


def tiles_of(kind, side, image, detail):
    metadata = {"clip.vision.image_size": side, "clip.vision.image_mean": OPENAI_CLIP_MEAN}
    parts = choose_layout(kind, metadata)(image, detail)
    return [np.asarray(part).transpose(2, 0, 1) for part in parts if not isinstance(part, str)]


@pytest.mark.parametrize(
    ("kind", "side", "processor"),
    [
        ("gemma3", 896, transformers.Gemma3ImageProcessorPil(size={"height": 896, "width": 896})),
        ("mlp", 336, transformers.LlavaImageProcessorPil(do_pad=True, size=336, crop_size=336)),
    ],
)
@settings(max_examples=5)
@given(SIZES, DETAILS)
def test_one_square(kind, side, processor, size, detail):
    image = GRAIN.crop((0, 0, *size))
    assert np.array_equal(tiles_of(kind, side, image, detail), processor(image, **RAW)["pixel_values"])


@settings(max_examples=15)
@given(SIZES, DETAILS)
@example((900, 900), "high")
@example((1000, 1000), "high")
def test_internvl(size, detail):
    image, most = GRAIN.crop((0, 0, *size)), {"low": 1, "medium": 4, "high": 12}[detail]
    processor = transformers.GotOcr2ImageProcessorPil(
        size={"height": 448, "width": 448}, crop_to_patches=True
    )
    expected = processor(image, max_patches=most, **RAW)["pixel_values"]
    assert np.array_equal(tiles_of("internvl", 448, image, detail), expected)


@settings(max_examples=15)
@given(SIZES, DETAILS)
def test_qwen3_vl(size, detail):
    image, side = GRAIN.crop((0, 0, *size)), {"low": 512, "medium": 1024, "high": 2048}[detail]
    processor = transformers.Qwen2VLImageProcessorPil(patch_size=16, min_pixels=256**2, max_pixels=side**2)
    expected = processor(image, **RAW)
    (tile,) = tiles_of("qwen3vl_merger", 768, image, detail)
    assert tile.shape[1:] == tuple(16 * expected["image_grid_thw"][0][1:])
    assert np.array_equal(tile[:, :16, :16], expected["pixel_values"][0].reshape(3, 2, 16, 16)[:, 0])


@settings(max_examples=15)
@given(SIZES, DETAILS)
def test_lfm2_vl(size, detail):
    image, most = GRAIN.crop((0, 0, *size)), {"low": 2, "medium": 4, "high": 10}[detail]
    expected = lfm2_image_processor()(image, do_image_splitting=detail != "low", max_tiles=most)
    found = tiles_of("lfm2", 256, image, detail)
    assert [list(tile.shape[1:]) for tile in found] == (16 * expected["spatial_shapes"]).tolist()
    corners = np.stack([tile[:, :16, :16].transpose(1, 2, 0).ravel() for tile in found])
    assert np.allclose(corners / 127.5 - 1, expected["pixel_values"][:, 0], atol=1e-5)
