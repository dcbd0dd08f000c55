"""The folder of stored models. A model appears in it whole, by one rename, or not at all."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import quote, unquote

import platformdirs

from flb_edge.errors import FLBError, UsageError
from flb_edge.store.gguf_files import ModelFiles

FORMAT = 1
MANIFEST, MODEL, PROJECTOR = "model.json", "model.gguf", "mmproj.gguf"


@dataclass(frozen=True)
class Manifest:
    name: str
    repository: str
    revision: str
    sizes: dict[str, int]
    sha256: dict[str, str]
    format: int = FORMAT

    def __post_init__(self) -> None:
        texts = (self.name, self.repository, self.revision, self.sha256[MODEL], self.sha256[PROJECTOR])
        numbers = (self.sizes[MODEL], self.sizes[PROJECTOR])
        if not all(isinstance(text, str) and text.isprintable() for text in texts):
            raise TypeError("a field is not text")
        if not all(isinstance(number, int) for number in numbers):
            raise TypeError("a size is not a whole number")


def home() -> Path:
    chosen = os.environ.get("FLB_EDGE_HOME")
    return Path(chosen).expanduser() if chosen else platformdirs.user_data_path("flb-edge", appauthor=False)


def folder_for(name: str) -> Path:
    if not name.strip("."):
        raise UsageError(f"{name!r} is not a model name")
    return home() / "models" / quote(name.lower(), safe="")  # one path component, whatever the name


def is_stored(name: str) -> bool:
    return (folder_for(name) / MANIFEST).is_file()


def stored_folders() -> list[Path]:
    return sorted(path.parent for path in (home() / "models").glob(f"*/{MANIFEST}"))


def read_manifest(folder: Path) -> Manifest:
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if fields["format"] > FORMAT:
            raise FLBError(f"{folder} was stored by a newer flb-edge; upgrade to use it")
        return Manifest(**fields)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise FLBError(f"{folder} has no {MANIFEST}, so it is not a stored model") from error
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise FLBError(f"{folder / MANIFEST} is unreadable; {_remedy(folder)}") from error


def open_folder(folder: Path, *, check_digests: bool = False) -> ModelFiles:
    """Sizes are always checked. Digests take seconds, too long for every caption."""
    manifest = read_manifest(folder)
    for name in (MODEL, PROJECTOR):
        path = folder / name
        if not path.is_file() or path.stat().st_size != manifest.sizes[name]:
            raise FLBError(f"{path} is missing or cut off; {_remedy(folder)}")
        if check_digests and sha256(path) != manifest.sha256[name]:
            raise FLBError(f"{path} is damaged; {_remedy(folder)}")
    return ModelFiles(manifest.name, folder / MODEL, folder / PROJECTOR)


def _remedy(folder: Path) -> str:
    is_on_shelf = folder.parent == home() / "models"
    return f"run `flb-edge models pull {unquote(folder.name)}`" if is_on_shelf else "copy it again"


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    except OSError as error:
        raise FLBError(f"cannot read {path}: {error.strerror}") from error
    return digest.hexdigest()


@contextmanager
def staging_folder(name: str) -> Iterator[Path]:
    """A scratch folder that only this process uses. A failure keeps it, so finished downloads are reused."""
    from filelock import FileLock

    folder = home() / "unfinished" / folder_for(name).name
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            folder.mkdir(exist_ok=True)
            yield folder
            shutil.rmtree(folder)
    except OSError as error:
        raise FLBError(f"cannot store {name} in {home()}: {error.strerror or error}") from error


def publish(name: str, model: Path, projector: Path, repository: str, revision: str, scratch: Path) -> None:
    """Move a finished pair from the staging folder `scratch` into the store."""
    staged = scratch / "staged"
    shutil.rmtree(staged, ignore_errors=True)
    staged.mkdir()
    paths = [model.rename(staged / MODEL), projector.rename(staged / PROJECTOR)]
    sizes = {path.name: path.stat().st_size for path in paths}
    manifest = Manifest(name, repository, revision, sizes, {path.name: sha256(path) for path in paths})
    (staged / MANIFEST).write_text(json.dumps(asdict(manifest), indent=2), encoding="utf-8")
    for path in staged.iterdir():
        with path.open("r+b") as file:  # small boards lose power: the data must land before the rename
            os.fsync(file.fileno())
    _take_down(name, scratch)
    folder_for(name).parent.mkdir(exist_ok=True)
    staged.rename(folder_for(name))


def remove(name: str) -> None:
    if not any((home() / part / folder_for(name).name).is_dir() for part in ("models", "unfinished")):
        raise FLBError(f"no stored model is named {name}; see `flb-edge models`")
    with staging_folder(name) as scratch:
        _take_down(name, scratch)


def _take_down(name: str, scratch: Path) -> None:
    if folder_for(name).exists():
        shutil.rmtree(scratch / "old", ignore_errors=True)
        folder_for(name).rename(scratch / "old")
