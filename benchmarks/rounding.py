"""Which part of a model's rounding moves its first step: `python -m benchmarks rounding PHOTOS MODEL`."""

import re
import shutil
import sys
from contextlib import closing
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType

from benchmarks.common import SCRATCH, photos_in, publish, published_weights
from benchmarks.logits_along import along
from flb_edge import Captioner, FirstLogitBoost, load_image
from flb_edge.decoding.interface import ImageContext, Logits, Program, Read
from flb_edge.decoding.rules.contrast import log_softmax
from flb_edge.decoding.text.lengths import PLANS
from flb_edge.engine.context import Size
from flb_edge.evaluation.embeddings import EmbeddingStore
from flb_edge.store.convert import convert_smolvlm
from flb_edge.store.resolve import resolve_model

COUNT, FOLDER = 20, SCRATCH / "rounding"
PROMPTS = {
    "in n words": [f"Describe it in {count} words." for count in range(2, 21, 3)],
    "caption prompts": sorted({plan.prompt for plan in PLANS.values()}),
}
ROUNDED = {
    "weights": ".",
    "layers 0 to 14": r"blk\.(\d|1[0-4])\.",
    "later layers": r"blk\.(1[5-9]|[2-9]\d)\.|^output",
}
Steps = dict[str, np.ndarray]  # log-probabilities, by photo, step and token


def first_steps(image_context: ImageContext, prompts: list[str]) -> Program[list[Logits]]:
    return list(map(log_softmax, (yield Read([image_context.ask(prompt) for prompt in prompts]))))


def steps_of(model_file: Path, projector: Path, captions: dict[Path, str]) -> Steps:
    found: dict[str, list[object]] = {name: [] for name in (*PROMPTS, "caption")}
    with Captioner(model_file, mmproj=projector, device="cpu") as captioner:
        model = captioner._session.model
        model.prompts.projector.remember = EmbeddingStore(FOLDER / projector.stem, projector)
        model.cache.usual_size = Size(cells=2048, sequences=128)
        for photo, caption in captions.items():
            with closing(model.open_image(load_image(photo), "low")) as context:
                for name, prompts in PROMPTS.items():
                    found[name] += model.run(first_steps(context, prompts))
                found["caption"] += [np.array(rows)[:30] for rows in model.run(along(context, caption))]
    return {name: np.array(rows) for name, rows in found.items()}


def with_rounded_weights(exact: Path, names: str) -> Path:
    """Stored as F16, so that activations are not rounded too."""
    copy = shutil.copy(exact, FOLDER / "rounded.gguf")
    for tensor in gguf.GGUFReader(copy, "r+").tensors:
        if tensor.tensor_type == TensorType.F16 and re.match(names, tensor.name):
            rounded = gguf.quantize(tensor.data.astype(np.float32), TensorType.Q8_0)
            tensor.data[:] = gguf.dequantize(rounded, TensorType.Q8_0)
    return Path(copy)


def divergence(exact: np.ndarray, other: np.ndarray) -> float:
    return round(float((np.exp(exact) * (exact - other)).sum(axis=-1, dtype=np.float64).mean()), 5)


def through_flb(exact: np.ndarray, other: np.ndarray) -> float:
    """How far the exact later steps move, when FLB is given the other first step."""
    boost = FirstLogitBoost(beta=0)

    def boosted(firsts: np.ndarray) -> np.ndarray:
        steps = (enumerate(rows[1:], 1) for rows in exact)
        pairs = zip(steps, firsts[:, 0], strict=True)
        return np.array(
            [log_softmax(boost.apply(row, first, at)) for rows, first in pairs for at, row in rows]
        )

    return divergence(boosted(exact), boosted(other))


def main(photos: str, name: str) -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    shipped, text, projector = resolve_model(name), FOLDER / "f16.gguf", FOLDER / "mmproj-f16.gguf"
    convert_smolvlm(published_weights(name), text, projector, matrices=TensorType.F16)
    with Captioner(name, device="cpu") as captioner:
        written = captioner.caption_many(
            photos_in(photos, COUNT), method="plain", length="long", max_tokens=96
        )
        captions = {photo: caption.text for photo, caption in written if not isinstance(caption, Exception)}
    exact = steps_of(text, projector, captions)

    def errors(found: Steps) -> dict[str, float]:
        return {name: divergence(exact[name], found[name]) for name in PROMPTS} | {
            "later steps": divergence(exact["caption"][:, 1:], found["caption"][:, 1:]),
            "through flb": through_flb(exact["caption"], found["caption"]),
        }

    figures = {
        "as shipped": errors(steps_of(shipped.model, shipped.projector, captions)),
        "encoder": errors(steps_of(text, shipped.projector, captions)),
        "text model": errors(steps_of(shipped.model, projector, captions)),
    }
    for part, names in ROUNDED.items():
        figures[part] = errors(steps_of(with_rounded_weights(text, names), projector, captions))
    publish(f"rounding-{name}", figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
