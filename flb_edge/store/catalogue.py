"""The models that have a short name: one TOML file each in models/."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import tomli

DEFAULT_MODEL = "smolvlm2-500m"
DEFAULT_ENCODER = "google/siglip-base-patch16-224"  # the evaluator's
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the folder inside the package; a checkout has it alongside.
_FOLDER = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"


@dataclass(frozen=True)
class CatalogueEntry:
    name: str
    repository: str
    licence: str
    size_mb: int  # as stored
    tested: bool  # whether this project has run these weights
    # The repository's GGUF files. Without them, it holds safetensors to convert.
    model_file: str | None = None
    projector_file: str | None = None
    profile: dict[str, Any] = field(default_factory=dict)  # the grounded method's tuned settings


@cache
def catalogue() -> dict[str, CatalogueEntry]:
    return {
        path.stem: CatalogueEntry(name=path.stem, **tomli.loads(path.read_text(encoding="utf-8")))
        for path in sorted(_FOLDER.glob("*.toml"))
    }


def find_entry(name_or_repository: str) -> CatalogueEntry | None:
    wanted = name_or_repository.lower()
    return next(
        (entry for entry in catalogue().values() if wanted in (entry.name, entry.repository.lower())), None
    )
