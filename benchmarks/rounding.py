"""Which part of a model's rounding moves its first step: `python -m benchmarks rounding PHOTOS MODEL`."""

import re
import shutil
import sys
from contextlib import closing
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType

from benchmarks.common import SCRATCH, divergences, photos_in, publish, published_weights
from benchmarks.first_step import first_steps
from benchmarks.logits_along import along
from flb_edge import Captioner, FirstLogitBoost, load_image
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
    return round(float(divergences(exact, other).mean()), 5)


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


class Reference:
    """A model at F16, and its steps for some photos."""

    def __init__(self, name: str, photos: list[Path]) -> None:
        shutil.rmtree(FOLDER, ignore_errors=True)
        FOLDER.mkdir(parents=True)
        self.text, self.projector = FOLDER / "f16.gguf", FOLDER / "mmproj-f16.gguf"
        convert_smolvlm(published_weights(name), self.text, self.projector, matrices=TensorType.F16)
        with Captioner(name, device="cpu") as captioner:
            written = captioner.caption_many(photos, method="plain", length="long", max_tokens=96)
            self._captions = {photo: each.text for photo, each in written if not isinstance(each, Exception)}
        self._exact = steps_of(self.text, self.projector, self._captions)

    def errors(self, text: Path, projector: Path) -> dict[str, float]:
        exact, found = self._exact, steps_of(text, projector, self._captions)
        return {name: divergence(exact[name], found[name]) for name in PROMPTS} | {
            "later steps": divergence(exact["caption"][:, 1:], found["caption"][:, 1:]),
            "through flb": through_flb(exact["caption"], found["caption"]),
        }


def main(photos: str, name: str) -> None:
    shipped, exact = resolve_model(name), Reference(name, photos_in(photos, COUNT))
    figures = {
        "as shipped": exact.errors(shipped.model, shipped.projector),
        "encoder": exact.errors(exact.text, shipped.projector),
        "text model": exact.errors(shipped.model, exact.projector),
    }
    for part, names in ROUNDED.items():
        figures[part] = exact.errors(with_rounded_weights(exact.text, names), exact.projector)
    publish(f"rounding-{name}", figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
