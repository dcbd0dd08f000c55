"""The evaluator and its rivals on true and false captions: `python -m benchmarks evaluator COCO FEATURES`.

COCO holds train.jsonl, tune.jsonl, test.jsonl and pairs.jsonl. FEATURES is the cache of `flb-edge train`.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.common import publish
from flb_edge.adapt.encoders import Encoders
from flb_edge.adapt.evaluator import SHIPPED
from flb_edge.adapt.features import FeatureStore
from flb_edge.adapt.head import Head, Variant
from flb_edge.adapt.training import Example, Triplet, encode, train
from flb_edge.evaluation.training_data import CaptionedPhotos
from flb_edge.store.catalogue import DEFAULT_ENCODER

KINDS = {"object": ("_obj", "foil-it"), "attribute": ("_att", "plurals"), "relation": ("_rel", "relations")}
RIVALS: tuple[Variant, ...] = ("query", "stacked", "text-only")
Logits = NDArray[np.float64]  # (pairs, 2): for the true caption and the false one; above 0 means true


def alignments(triplets: Sequence[Triplet], threshold: float = 0) -> Logits:
    return np.array([[float(t.image.pooled @ text.pooled) - threshold for text in t[1:]] for t in triplets])


@torch.no_grad()
def logits(head: Head, triplets: Sequence[Triplet]) -> Logits:
    images, *sides = zip(*triplets, strict=True)
    return np.stack([head(images, texts)[0].numpy() for texts in sides], axis=1)


def f1(values: Logits) -> float:
    """Of finding the false captions. Calling every caption false gives 66.7, and a coin 50."""
    wrongly, rightly = (values < 0).sum(axis=0)
    return float(200 * rightly / (wrongly + rightly + len(values)))


def figures(values: Logits, examples: Sequence[Example]) -> dict[str, object]:
    chance, photos = np.random.default_rng(0), np.array([str(example.photo) for example in examples])
    rows = [np.flatnonzero(photos == photo) for photo in np.unique(photos)]
    resamples = [
        np.concatenate([rows[i] for i in chance.integers(len(rows), size=len(rows))]) for _ in range(2000)
    ]

    def estimate(measure: Callable[[Logits], float], chosen: NDArray[np.bool_]) -> str:
        low, high = np.percentile([measure(values[each[chosen[each]]]) for each in resamples], [2.5, 97.5])
        return f"{measure(values[chosen]):.0f} [{low:.0f}, {high:.0f}], n={chosen.sum()}"

    of_kind = {kind: np.array([e.source.endswith(ends) for e in examples]) for kind, ends in KINDS.items()}
    ranked = estimate(lambda each: float(100 * np.mean(each[:, 0] > each[:, 1])), np.ones(len(values), bool))
    return {kind: estimate(f1, chosen) for kind, chosen in of_kind.items()} | {"true ranked first": ranked}


def main(coco: str, features: str) -> None:
    store, pairs = FeatureStore(Encoders(), Path(features)), Path(coco, "pairs.jsonl")
    parts = {part: CaptionedPhotos.listed(Path(coco, f"{part}.jsonl")) for part in ("train", "tune", "test")}
    training = encode(parts["train"].generated(2) + parts["train"].pairs(pairs), store)
    judges: dict[str, Callable[[Sequence[Triplet]], Logits]] = {
        "shipped": partial(logits, Head.load(SHIPPED)),
        "SAS": partial(alignments, threshold=float(np.median(alignments(training)))),
        **{name: partial(logits, train(training, DEFAULT_ENCODER, "", name)) for name in RIVALS},
    }
    results = {}
    for part in ("tune", "test"):
        triplets = encode(examples := parts[part].pairs(pairs), store)
        results[part] = {name: figures(judge(triplets), examples) for name, judge in judges.items()}
    publish("evaluator", results)


if __name__ == "__main__":
    main(*sys.argv[1:])
