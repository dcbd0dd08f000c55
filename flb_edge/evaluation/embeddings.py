"""Image embeddings on disk, so that repeated runs on the same photos skip the encoder."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flb_edge.store.storage import sha256

Embedding = NDArray[np.float32]


class EmbeddingStore:
    def __init__(self, folder: Path, projector: Path) -> None:
        self._folder = folder / sha256(projector)[:16]
        self._folder.mkdir(parents=True, exist_ok=True)

    def __call__(self, digest: str, encode: Callable[[], Embedding]) -> Embedding:
        path = self._folder / f"{digest}.npy"
        with suppress(OSError, ValueError, EOFError):
            return np.asarray(np.load(path), dtype=np.float32)
        embedding = encode()
        unfinished = path.with_suffix(f".{os.getpid()}.npy")
        np.save(unfinished, embedding)
        unfinished.replace(path)
        return embedding
