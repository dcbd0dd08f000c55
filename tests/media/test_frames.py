import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from flb_edge.media.frames import choose_frames, most_typical
from tests.support.media import SCENES

BLACK = Image.new("RGB", (160, 120))


def noisy(image, seed):
    chance = np.random.default_rng(seed)
    pixels = np.asarray(image) + chance.normal(chance.uniform(-8, 8), 8, (120, 160, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


@given(st.lists(st.integers(0, 2), min_size=1, max_size=12), st.integers(1, 5))
def test_no_scene_is_chosen_twice_and_none_is_left_out_while_there_is_room(image_contexts, count):
    frames = [noisy(SCENES[image_context], seed) for seed, image_context in enumerate(image_contexts)]
    chosen = choose_frames(frames, count)
    assert chosen == sorted(chosen) and most_typical(frames) in chosen
    assert (
        len(chosen)
        == len({image_contexts[index] for index in chosen})
        == min(count, len(set(image_contexts)))
    )


def test_a_small_figure_in_one_of_88_still_frames_is_found():
    frames = [noisy(SCENES[2], seed) for seed in range(88)]
    frames[61].paste("white", (20, 50, 26, 66))  # 0.5% of the picture
    chosen = choose_frames(frames, 4)
    assert len(chosen) == 2 and 61 in chosen and most_typical(frames) != 61


def test_blank_frames_are_chosen_only_if_there_is_nothing_else():
    assert choose_frames([BLACK, BLACK, SCENES[0], BLACK], 4) == [2]
    assert choose_frames([BLACK, BLACK], 4) == [0]


def test_frames_may_differ_in_size_and_mode():
    assert choose_frames([SCENES[0], SCENES[0].resize((640, 480)), SCENES[1].convert("L")], 3)[1:] == [2]
