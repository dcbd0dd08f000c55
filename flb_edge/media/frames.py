"""Chooses among the frames of one clip or event, by how they look."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_SIDE = 32  # at this size, noise and compression have averaged out
_CHANGED_SHARE = 0.02  # of the picture, so that a small figure in a still scene counts
_SAME = 12  # of 255: frames closer than this show nothing new
_FLAT = 4  # a frame with less contrast is blank, as in a fade


def choose_frames(frames: Sequence[Image.Image], count: int) -> list[int]:
    """The indices of up to `count` frames that differ, in order. The most typical is always one of them."""
    usable, distances = _distances(frames)
    chosen = [int(distances.sum(axis=1).argmin())]
    while len(chosen) < count and (novelty := distances[chosen].min(axis=0)).max() > _SAME:
        chosen.append(int(novelty.argmax()))
    return sorted(usable[index] for index in chosen)


def most_typical(frames: Sequence[Image.Image]) -> int:
    """The index of the frame that is nearest to all the others."""
    return choose_frames(frames, 1)[0]


def _distances(frames: Sequence[Image.Image]) -> tuple[list[int], NDArray[np.float32]]:
    """The frames that are not blank, and for each two how much their most changed parts differ."""
    sketches = [frame.resize((_SIDE, _SIDE), Image.Resampling.BOX).convert("RGB") for frame in frames]
    cells = np.array(sketches, np.float32).reshape(len(frames), -1, 3)
    has_contrast = np.ptp(cells, axis=1).max(axis=1) > _FLAT
    usable = np.flatnonzero(has_contrast) if has_contrast.any() else np.arange(len(frames))
    cells = cells[usable] - np.median(cells[usable], axis=1, keepdims=True)  # cameras adjust their exposure
    most = round(_CHANGED_SHARE * _SIDE**2)
    rows = [np.sort(np.abs(cells - one).max(axis=2))[:, -most:].mean(axis=1) for one in cells]
    return usable.tolist(), np.array(rows)
