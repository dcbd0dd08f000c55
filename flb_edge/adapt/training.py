"""Trains the evaluator's head on frozen features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch.nn import functional

from flb_edge.adapt.encoders import Features
from flb_edge.adapt.features import FeatureStore
from flb_edge.adapt.head import Design, Head, Variant

EPOCHS = 4
_BATCH, _LEARNING_RATE, _MARGIN = 32, 5e-4, 0.2


@dataclass(frozen=True)
class Example:
    photo: Path
    true: str
    false: str
    source: str  # the kind of change, or the set that the pair is from

    def within(self, pieces: Callable[[str], list[str]]) -> "Example":
        """Of captions too long for the encoder, the first pieces that differ."""
        both = zip(pieces(self.true), pieces(self.false), strict=False)
        true, false = max(both, key=lambda pair: pair[0] != pair[1])
        return replace(self, true=true, false=false)


class Triplet(NamedTuple):
    image: Features
    true: Features
    false: Features


def encode(examples: Sequence[Example], store: FeatureStore) -> list[Triplet]:
    photos = store.photos(example.photo for example in examples)
    texts = store.texts(text for example in examples for text in (example.true, example.false))
    return [Triplet(photos[example.photo], texts[example.true], texts[example.false]) for example in examples]


def train(
    triplets: Sequence[Triplet],
    encoder: str,
    trained_on: str,
    variant: Variant = "triplet",
    epochs: int = EPOCHS,
) -> Head:
    image, text, _ = triplets[0]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        head = Head(
            Design(
                encoder, (len(image.pooled), image.tokens.shape[1], text.tokens.shape[1]), variant, trained_on
            )
        )
        batches = [batch for _ in range(epochs) for batch in torch.randperm(len(triplets)).split(_BATCH)]
        optimizer = torch.optim.AdamW(head.parameters(), _LEARNING_RATE, weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches))
        for batch in batches:
            optimizer.zero_grad()
            _loss(head, [triplets[index] for index in batch]).backward()
            optimizer.step()
            schedule.step()
    return head.eval()


def _loss(head: Head, batch: Sequence[Triplet]) -> torch.Tensor:
    images, true, false = zip(*batch, strict=True)
    logits, cosines = (values.view(2, -1) for values in head(images * 2, true + false))
    loss = functional.softplus(-logits[0]).mean() + functional.softplus(logits[1]).mean()
    if head.design.variant == "triplet":
        loss = loss + functional.relu(cosines[1] - cosines[0] + _MARGIN).mean()
    return loss
