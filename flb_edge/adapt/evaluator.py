"""Scores any caption against its photo, sentence by sentence."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
from PIL import Image

from flb_edge.adapt.captions import check_caption, sentences_of
from flb_edge.adapt.encoders import BATCH, Encoders
from flb_edge.adapt.head import Head
from flb_edge.media.images import WORKING_SIDE, ImageSource, load_image

SHIPPED = Path(__file__).with_name("evaluator.safetensors")


@dataclass(frozen=True)
class Score:
    text: str
    sas: float  # semantic alignment: the cosine of the image's and the text's embeddings
    nhp: float  # the classifier's probability that nothing is made up


@dataclass(frozen=True)
class Verdict:
    sas: float  # the mean over the sentences
    nhp: float  # the lowest, since one false sentence makes a false caption
    sentences: list[Score]


class Evaluator:
    """`head` is a file from `flb-edge train`, which names its encoder. By default it is ours."""

    def __init__(self, head: str | os.PathLike[str] | None = None, *, download: bool = True) -> None:
        self._head = Head.load(Path(head or SHIPPED))
        self._encoders = Encoders(self._head.design.encoder, download=download)

    def check(self, image: ImageSource, caption: str) -> Verdict:
        check_caption(caption)
        (scores,) = self.examine(load_image(image, max_side=WORKING_SIDE)).scores([caption])
        return Verdict(fmean(score.sas for score in scores), min(score.nhp for score in scores), scores)

    def examine(self, image: Image.Image) -> "Examination":
        return Examination(self._encoders, self._head, image)


class Examination:
    """Of one photo. Beams share most of their sentences, so each is scored once."""

    def __init__(self, encoders: Encoders, head: Head, image: Image.Image) -> None:
        self._encoders, self._head = encoders, head
        (self._photo,) = encoders.images([image])
        self._known: dict[str, Score] = {}

    def scores(self, captions: Sequence[str]) -> list[list[Score]]:
        pieces = [
            [p for s in sentences_of(caption) for p in self._encoders.pieces(s)] for caption in captions
        ]
        new = list(dict.fromkeys(piece for each in pieces for piece in each if piece not in self._known))
        for start in range(0, len(new), BATCH):
            self._score(new[start : start + BATCH])
        return [[self._known[piece] for piece in each] for each in pieces]

    @torch.no_grad()
    def _score(self, pieces: Sequence[str]) -> None:
        texts = self._encoders.texts(pieces)
        logits, _ = self._head([self._photo] * len(texts), texts)
        for piece, text, logit in zip(pieces, texts, logits, strict=True):
            self._known[piece] = Score(piece, float(self._photo.pooled @ text.pooled), float(logit.sigmoid()))
