"""A callable class for Ray Data's `map_batches`. It needs nothing of Ray itself."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from typing_extensions import Unpack

from flb_edge.captioner import Captioner
from flb_edge.engine.threads import usable_cores
from flb_edge.errors import InputError, UsageError
from flb_edge.media.images import ImageSource
from flb_edge.options import CaptionKeywords, CaptionOptions
from flb_edge.results import Caption
from flb_edge.runtime.device_options import Device


class BatchCaptioner:
    """Adds a caption to each row of a batch. An actor makes one, and keeps its model.

    Args:
        model: As for `Captioner`. Each machine finds it in its own store, or downloads it once.
        column: The column of paths, encoded files, Hugging Face image records or 8-bit pixel arrays.
        output: The column to add. `OUTPUT_error` is added too, and is empty unless the picture was bad.
        device: As for `Captioner`.
        threads: By default, the CPUs that Ray gave the actor.
        options: As for `Captioner.caption`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        column: str = "path",
        output: str = "caption",
        device: Device = "auto",
        threads: int | None = None,
        **options: Unpack[CaptionKeywords],
    ) -> None:
        CaptionOptions(**options)  # a mistake is named before any download
        self._column, self._options = column, options
        self._output, self._error = output, f"{output}_error"
        self._captioner = Captioner(model, device=device, threads=threads or _assigned_cores())

    def __call__(self, batch: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        if self._column not in batch:
            raise UsageError(f"there is no column {self._column!r}: set `column` to one of {list(batch)}")
        for name in (self._output, self._error):
            if name in batch:
                raise UsageError(f"the column {name!r} would be replaced: set `output` to another name")
        sources = [_source(cell) for cell in batch[self._column]]
        usable = [source for source in sources if not isinstance(source, InputError)]
        done = iter([outcome for _, outcome in self._captioner.caption_many(usable, **self._options)])
        outcomes = [source if isinstance(source, InputError) else next(done) for source in sources]
        # Never None: Arrow gives a batch of those another type, and its Parquet file another schema.
        captions = [outcome.text if isinstance(outcome, Caption) else "" for outcome in outcomes]
        errors = [str(outcome) if isinstance(outcome, InputError) else "" for outcome in outcomes]
        return {**batch, self._output: np.array(captions, object), self._error: np.array(errors, object)}


def _assigned_cores() -> int | None:
    """Ray tells an actor its share this way. More threads would spin against the machine's other actors."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(int(share), usable_cores())) if share.isdecimal() else None


def _source(cell: object) -> ImageSource | InputError:
    if isinstance(cell, Mapping):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, str | bytes | os.PathLike | Image.Image):
        return cell
    if isinstance(cell, np.ndarray) and cell.dtype == np.uint8 and cell.size:
        pixels = cell[..., 0] if cell.shape[2:] == (1,) else cell
        if pixels.ndim == 2 or pixels.shape[2:] in ((2,), (3,), (4,)):
            return Image.fromarray(pixels)
    return InputError("the row holds no path, encoded file or array of 8-bit pixels")
