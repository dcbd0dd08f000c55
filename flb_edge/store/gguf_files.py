"""A model and its projector on disk, and the checks that llama.cpp does not make."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from flb_edge.errors import FLBError, UsageError


@dataclass(frozen=True)
class ModelFiles:
    name: str
    model: Path
    projector: Path

    @property
    def size(self) -> int:
        return self.model.stat().st_size + self.projector.stat().st_size


def check_is_gguf(path: Path) -> None:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise FLBError(f"cannot read {path}: {error.strerror}") from error
    if magic != b"GGUF":
        raise FLBError(f"{path} is not a GGUF file")


def is_projector_name(name: str) -> bool:
    return "mmproj" in Path(name).name.lower()


def choose_pair(names: Iterable[str], quantization: str | None, where: str) -> tuple[str, str]:
    """The model and the projector to take from a repository's files."""
    ggufs = sorted(name for name in names if name.lower().endswith(".gguf"))
    projectors = [name for name in ggufs if is_projector_name(name)]
    models = [name for name in ggufs if name not in projectors and not re.search(r"-\d+-of-\d+\.", name)]
    if not models or not projectors:
        raise FLBError(f"{where} does not hold both a one-file GGUF model and an mmproj projector")
    model = _first_tagged(models, [quantization] if quantization else ["Q4_K_M", "Q8_0", "F16"])
    if quantization and model is None:
        raise UsageError(f"{where} has no {quantization} model; it has {', '.join(models)}")
    return model or models[0], _first_tagged(projectors, ["Q8_0", "F16"]) or projectors[0]


def _first_tagged(names: list[str], tags: list[str]) -> str | None:
    patterns = (re.compile(rf"(?:^|[-_./]){re.escape(tag)}[-.]", re.IGNORECASE) for tag in tags)
    return next((name for pattern in patterns for name in names if pattern.search(name)), None)
