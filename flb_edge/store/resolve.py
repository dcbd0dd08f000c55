"""From what a user calls a model to its two files, fetching them on first use."""

import os
import re
from dataclasses import replace
from pathlib import Path

from flb_edge.errors import FLBError, UsageError
from flb_edge.store import storage
from flb_edge.store.catalogue import DEFAULT_MODEL, catalogue, find_entry
from flb_edge.store.gguf_files import ModelFiles, check_is_gguf, choose_pair, is_projector_name
from flb_edge.store.progress import Progress, no_progress

_EARLIER_DEFAULT = "smolvlm-500m"
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*(?::\w+)?")


def resolve_model(
    model: str | os.PathLike[str],
    mmproj: str | os.PathLike[str] | None = None,
    *,
    download: bool = True,
    progress: Progress = no_progress,
) -> ModelFiles:
    """`model` is a catalogue name, OWNER/REPOSITORY[:QUANTIZATION], a GGUF file or an exported folder."""
    path = Path(model).expanduser()
    projector = None if mmproj is None else Path(mmproj).expanduser()
    is_name = isinstance(model, str) and (find_entry(model) is not None or not path.exists())
    if not is_name or path.suffix.lower() == ".gguf":
        files = _open_local(path, projector)
    elif storage.is_stored(name := stored_name(str(model))):
        files = storage.open_folder(storage.folder_for(name))
    else:
        files = pull(name, download=download, progress=progress)
    return replace(files, projector=projector or files.projector)


def default_model() -> str:
    """A machine that has only the earlier default keeps it, since a download should be asked for."""
    has_only_earlier = storage.is_stored(_EARLIER_DEFAULT) and not storage.is_stored(DEFAULT_MODEL)
    return _EARLIER_DEFAULT if has_only_earlier else DEFAULT_MODEL


def stored_name(model: str) -> str:
    entry = find_entry(model)
    return entry.name if entry else model


def pull(name: str, *, download: bool = True, progress: Progress = no_progress) -> ModelFiles:
    """Download a model, and convert it if need be, unless it is stored and its digests are right."""
    from flb_edge.store import hub

    if name not in catalogue() and not _REPOSITORY.fullmatch(name):
        raise UsageError(
            f"unknown model {name!r}: give a GGUF file, OWNER/REPO or one of {', '.join(catalogue())}"
        )
    if files := _stored_whole(name):
        return files
    if not download or hub.is_offline():
        state = "damaged" if storage.is_stored(name) else "not stored"
        raise FLBError(f"{name} is {state} and downloads are off; run `flb-edge models pull {name}` online")
    with storage.staging_folder(name) as scratch:
        if not _stored_whole(name):  # another process may have finished it while this one waited
            _fetch(name, scratch, progress)
    return storage.open_folder(storage.folder_for(name))


def _stored_whole(name: str) -> ModelFiles | None:
    try:
        return storage.open_folder(storage.folder_for(name), check_digests=True)
    except FLBError:
        return None


def _fetch(name: str, scratch: Path, progress: Progress) -> None:
    from flb_edge.store import convert, hub

    entry = catalogue().get(name)
    repository, _, quantization = (entry.repository if entry else name).partition(":")
    snapshot = hub.Snapshot.of(repository)
    if entry and entry.model_file is None:
        for file in convert.SOURCE_FILES:
            snapshot.download(file, scratch / "source", progress)
        model, projector = scratch / storage.MODEL, scratch / storage.PROJECTOR
        convert.convert_smolvlm(scratch / "source", model, projector, progress=progress)
    else:
        if entry and entry.model_file and entry.projector_file:
            pair = entry.model_file, entry.projector_file
        else:
            pair = choose_pair(snapshot.files, quantization or None, repository)
        model, projector = (snapshot.download(file, scratch / "source", progress) for file in pair)
    storage.publish(name, model, projector, repository, snapshot.revision, scratch)


def _open_local(path: Path, projector: Path | None) -> ModelFiles:
    if path.is_dir():
        return storage.open_folder(path)
    check_is_gguf(path)
    if projector is None:
        beside = [file for file in path.parent.glob("*.gguf") if is_projector_name(file.name)]
        if len(beside) != 1:
            raise UsageError(
                f"{len(beside)} mmproj files lie beside {path}; name its projector with --mmproj"
            )
        projector = beside[0]
    return ModelFiles(path.stem, path, projector)
