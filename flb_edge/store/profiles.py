"""The grounded method's settings for a model: the user's tuned ones, or else the catalogue's."""

import json
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from flb_edge.errors import FLBError
from flb_edge.options import Profile
from flb_edge.store import storage
from flb_edge.store.atomic import write_atomically
from flb_edge.store.catalogue import catalogue
from flb_edge.store.gguf_files import ModelFiles

FORMAT = 1
_TUNED = ("gamma", "lam", "beta", "schedule", "confidence", "opening_confidence", "opening")


def path_for(files: ModelFiles) -> Path:
    """The size tells apart two files that were both called model.gguf."""
    name = f"{quote(files.name.lower(), safe='')}-{files.model.stat().st_size}.json"
    return storage.home() / "profiles" / name


def shipped_profile(files: ModelFiles) -> Profile:
    entry = catalogue().get(files.name)
    return Profile(**entry.profile) if entry else Profile()


def load_profile(files: ModelFiles) -> Profile:
    path = path_for(files)
    if not path.exists():
        return shipped_profile(files)
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] > FORMAT:
            raise ValueError("it was saved by a newer flb-edge")
        return replace(shipped_profile(files), **saved["profile"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise FLBError(f"cannot use the profile {path}: {error}; mend or delete it") from error


def profile_of_file(model: Path, projector: Path) -> Profile:
    """A stored or exported model is known by the manifest beside it."""
    is_stored = model.name == storage.MODEL and model.with_name(storage.MANIFEST).is_file()
    name = storage.read_manifest(model.parent).name if is_stored else model.stem
    return load_profile(ModelFiles(name, model, projector))


def tuned(profile: Profile) -> dict[str, object]:
    """What `tune` may set. The calibration always comes from the catalogue."""
    return {name: getattr(profile, name) for name in _TUNED}


def save_profile(files: ModelFiles, profile: Profile) -> Path:
    path, saved = path_for(files), {"format": FORMAT, "profile": tuned(profile)}
    write_atomically(path, json.dumps(saved, indent=2).encode() + b"\n")
    return path
