"""Exporting and importing a stored model, for a machine with no network."""

import shutil
from pathlib import Path

from flb_edge.errors import FLBError
from flb_edge.store import storage
from flb_edge.store.storage import MANIFEST, MODEL, PROJECTOR


def export_model(name: str, destination: Path) -> Path:
    """Copy a stored model into a folder of its own under `destination`."""
    if not storage.is_stored(name):
        raise FLBError(f"{name} is not stored; run `flb-edge models pull {name}` first")
    source = storage.open_folder(storage.folder_for(name), check_digests=True).model.parent
    target = destination / source.name
    try:
        target.mkdir(parents=True, exist_ok=True)
        for file in (MODEL, PROJECTOR, MANIFEST):  # the manifest last marks it whole
            shutil.copyfile(source / file, target / file)
    except OSError as error:
        raise FLBError(f"cannot write to {target}: {error.strerror or error}") from error
    return target


def import_model(folder: Path) -> str:
    """Store an exported model, after checking that it arrived intact. Returns its name."""
    manifest = storage.read_manifest(folder)
    storage.open_folder(folder)
    with storage.staging_folder(manifest.name) as scratch:
        model, projector = (shutil.copyfile(folder / name, scratch / name) for name in (MODEL, PROJECTOR))
        for copy in (model, projector):  # the copies, since a failing stick reads differently each time
            if storage.sha256(copy) != manifest.sha256[copy.name]:
                raise FLBError(f"{folder / copy.name} is damaged; copy it again")
        storage.publish(manifest.name, model, projector, manifest.repository, manifest.revision, scratch)
    return manifest.name
