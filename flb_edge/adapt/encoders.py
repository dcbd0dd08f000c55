"""A frozen CLIP-type model's view of images and texts."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from PIL import Image
from torch.nn import functional

from flb_edge.errors import FLBError
from flb_edge.store.catalogue import DEFAULT_ENCODER
from flb_edge.store.hub import is_offline

BATCH = 16
_GRID = 7  # image tokens are averaged down to this square, which keeps features and training small
_log = logging.getLogger("flb_edge")


class Features(NamedTuple):
    pooled: torch.Tensor  # of length 1, in the space that images and texts share
    tokens: torch.Tensor  # (count, width)


class Encoders:
    def __init__(self, name: str = DEFAULT_ENCODER, *, download: bool = True) -> None:
        self.name = str(Path(name).resolve()) if Path(name).is_dir() else name
        try:
            self._model, self._processor = _load(name, download)
        except (OSError, ValueError, ImportError) as error:
            raise FLBError(f"cannot load the encoder {name}: {str(error).strip().splitlines()[0]}") from error
        if not hasattr(self._model, "get_text_features"):
            raise FLBError(f"{name} is not a CLIP-type model")
        self._length: int = self._model.config.text_config.max_position_embeddings

    @torch.no_grad()
    def images(self, images: Sequence[Image.Image]) -> list[Features]:
        output = self._model.get_image_features(**self._processor(images=list(images), return_tensors="pt"))
        side = int(output.last_hidden_state.shape[1] ** 0.5)
        patches = output.last_hidden_state[:, -side * side :]  # without CLIP's class token
        grid = functional.adaptive_avg_pool2d(patches.mT.unflatten(2, (side, side)), _GRID).flatten(2).mT
        return list(map(_features, output.pooler_output, grid))

    @torch.no_grad()
    def texts(self, texts: Sequence[str]) -> list[Features]:
        """Each must fit: see `pieces`. SigLIP was trained on padded text, with the padding in view."""
        ids = self._tokenize(list(texts), padding="max_length", max_length=self._length, return_tensors="pt")
        output = self._model.get_text_features(input_ids=ids)
        tokens = (
            row[: len(self._tokenize(text))]
            for text, row in zip(texts, output.last_hidden_state, strict=True)
        )
        return list(map(_features, output.pooler_output, tokens))

    def pieces(self, sentence: str) -> list[str]:
        """The sentence, halved until every piece fits, so that no word goes unread."""
        if len(self._tokenize(sentence)) <= self._length:
            return [sentence]
        middle = len(sentence) // 2
        cut = sentence.rfind(" ", middle // 2 + 1, middle + 1)
        cut = cut if cut > 0 else middle
        return self.pieces(sentence[:cut].strip()) + self.pieces(sentence[cut:].strip())

    def _tokenize(self, text: str | list[str], **options: object) -> Any:
        return self._processor.tokenizer(text, split_special_tokens=True, verbose=False, **options)[
            "input_ids"
        ]


def _features(pooled: torch.Tensor, tokens: torch.Tensor) -> Features:
    return Features(functional.normalize(pooled, dim=0), tokens.half().contiguous())


def _load(name: str, download: bool) -> tuple[Any, Any]:
    """From the disk if it is there, so that only the first run uses the network."""

    def load(local_files_only: bool) -> tuple[Any, Any]:
        where: Any = {"local_files_only": local_files_only, "trust_remote_code": False}
        model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32, **where)
        return model.eval(), transformers.AutoProcessor.from_pretrained(name, **where)

    with _quietly():
        with suppress(OSError):
            return load(local_files_only=True)
        if not download or is_offline():
            raise FLBError(f"the encoder {name} is not stored and downloads are off; run once online")
        _log.warning("downloading the encoder %s", name)
        return load(local_files_only=False)


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers reports on every load, with a bar. The app's own settings come back afterwards."""
    logs = transformers.logging
    verbosity, had_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield
    finally:
        logs.set_verbosity(verbosity)
        if had_bars:
            logs.enable_progress_bar()
