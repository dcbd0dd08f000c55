"""One tile through our encoder and ONNX Runtime's, in turns: `python -m benchmarks encoders PHOTOS`.

It needs `pip install onnx onnxruntime`, and times the engine that is installed.
"""

import sys
import time
from collections.abc import Callable
from statistics import median

import numpy as np
from PIL import Image

from benchmarks.common import photos_in, publish
from benchmarks.encoders.in_onnxruntime import FLOAT32, INT8, Encoder
from flb_edge import Captioner, load_image
from flb_edge.engine.projector import Embedding, ImageChunk

TILES = 10


def cosine(exact: Embedding, other: Embedding) -> float:
    lengths = np.linalg.norm(exact, axis=1) * np.linalg.norm(other, axis=1)
    return float(np.mean((exact * other).sum(axis=1) / lengths))


def main(folder: str) -> None:
    with Captioner(device="cpu") as captioner:

        def ours(tile: Image.Image) -> Embedding:
            parts = captioner._session.model.prompts.projector.prepare(tile, "low").parts
            return next(part for part in parts if isinstance(part, ImageChunk)).encode()

        encoders: dict[str, Callable[[Image.Image], Embedding]] = {
            "onnxruntime float32": Encoder(FLOAT32).encode,
            "onnxruntime int8": Encoder(INT8).encode,
            "flb-edge": ours,
        }
        runs: dict[str, list[tuple[float, float]]] = {name: [] for name in encoders}
        for photo in photos_in(folder, TILES):
            tile, embeddings = load_image(photo).resize((512, 512), Image.Resampling.LANCZOS), []
            for name, encode in encoders.items():
                time.sleep(0.5)  # the last one's threads are still spinning
                started = time.perf_counter()
                embeddings.append(encode(tile))
                runs[name].append((time.perf_counter() - started, cosine(embeddings[0], embeddings[-1])))
    figures = {
        name: {"ms": round(1000 * median(s for s, _ in each)), "cosine": round(median(c for _, c in each), 4)}
        for name, each in runs.items()
    }
    publish("encoders", figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
