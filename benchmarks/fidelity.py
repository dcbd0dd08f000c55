"""What quantization and the patches cost: `python -m benchmarks fidelity LABELS SYNONYMS`."""

import sys
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType

from benchmarks.chair import compare, generate, open_chair
from benchmarks.common import SCRATCH, divergences, publish, published_weights, time_process
from benchmarks.engines import both_engines
from benchmarks.logits_along import LOGITS
from flb_edge.evaluation.runs import Journal
from flb_edge.store.catalogue import DEFAULT_MODEL
from flb_edge.store.convert import convert_smolvlm

CAPTIONS, TOKENS = 50, 100


def at_f16() -> Path:
    model = SCRATCH / "f16.gguf"
    convert_smolvlm(
        published_weights(), model, SCRATCH / "mmproj-f16.gguf", matrices=GGMLQuantizationType.F16
    )
    return model


def divergence(build: str) -> dict[str, float]:
    """From F16, in nats a token."""
    captions, agreements = [], []
    for number in range(CAPTIONS):
        exact, other = (np.load(SCRATCH / name / LOGITS.format(number)) for name in ("f16", build))
        captions.append(divergences(exact, other))
        agreements += list(exact.argmax(axis=1) == other.argmax(axis=1))
    return {
        "mean_kl": round(float(np.concatenate(captions).mean()), 4),
        "worst_caption_kl": round(max(float(caption.mean()) for caption in captions), 4),
        "same_favourite_percent": round(100 * float(np.mean(agreements)), 1),
    }


def main(labels: str, synonyms: str) -> None:
    chair, engines = open_chair(labels, synonyms), both_engines()
    arms = {}
    for build, engine in engines.items():
        options = ("--arms", "flb", "--max-tokens", TOKENS, "--embeddings", SCRATCH / build)
        arms[build] = generate(f"flb-{build}", labels, *options, engine=engine)["flb-greedy"]
    (captions := SCRATCH / "captions.jsonl").unlink(missing_ok=True)
    for item in chair.items[:CAPTIONS]:
        Journal(captions).append([str(item.photo), arms["unpatched"][item.id][0][0]])
    time_process("-m", "benchmarks.logits_along", at_f16(), captions, SCRATCH / "f16")
    for build, engine in engines.items():
        time_process("-m", "benchmarks.logits_along", DEFAULT_MODEL, captions, SCRATCH / build, engine=engine)
    publish(
        "fidelity", {build: figures | divergence(build) for build, figures in compare(chair, arms).items()}
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
