"""Frozen features on disk, so that training again, or after an interruption, skips the encoders."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import safetensors.torch

from flb_edge.adapt.encoders import BATCH, Encoders, Features
from flb_edge.media.images import load_photo
from flb_edge.store.atomic import write_atomically
from flb_edge.store.storage import sha256

Key = TypeVar("Key", Path, str)


class FeatureStore:
    def __init__(self, encoders: Encoders, folder: Path, tick: Callable[[], object] = lambda: None) -> None:
        self._encoders, self._folder, self._tick = encoders, folder, tick

    def photos(self, paths: Iterable[Path]) -> dict[Path, Features]:
        identities = {path: f"photo {sha256(path)}" for path in dict.fromkeys(paths)}
        return self._get(identities, lambda batch: self._encoders.images(list(map(load_photo, batch))))

    def texts(self, texts: Iterable[str]) -> dict[str, Features]:
        return self._get({text: f"text {text}" for text in texts}, self._encoders.texts)

    def _get(
        self, identities: dict[Key, str], encode: Callable[[Sequence[Key]], list[Features]]
    ) -> dict[Key, Features]:
        files = {key: self._file(identity) for key, identity in identities.items()}
        found, keys = {}, list(files)
        for start in range(0, len(keys), BATCH):
            batch = keys[start : start + BATCH]
            missing = [key for key in batch if not files[key].exists()]
            for key, features in zip(missing, encode(missing) if missing else [], strict=True):
                write_atomically(files[key], safetensors.torch.save(features._asdict()))
            for key in batch:
                found[key] = Features(**safetensors.torch.load(files[key].read_bytes()))
                self._tick()
        return found

    def _file(self, identity: str) -> Path:
        digest = hashlib.sha256(f"{self._encoders.name} {identity}".encode()).hexdigest()
        return self._folder / f"{digest[:32]}.safetensors"
