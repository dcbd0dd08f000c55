"""Which metadata.jsonl a photo's row belongs in.

The image-folder loader of `datasets` joins the rows of every metadata file below the folder that it is given.
"""

import os
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path

from flb_edge.collection.metadata_file import MetadataFile, key
from flb_edge.collection.sidecars import Need, Sidecars
from flb_edge.collection.walk import Photo
from flb_edge.collection.write_options import WriteOptions
from flb_edge.errors import FLBError, InputError
from flb_edge.results import Caption
from flb_edge.store.atomic import locked

NAME = "metadata.jsonl"
_NAMES = (NAME, "metadata.csv", "metadata.parquet")
Place = tuple[str, str]  # a folder, and a photo's name below it


class MetadataSidecars(Sidecars):
    def __init__(self, options: WriteOptions, model: str) -> None:
        super().__init__(options, model)
        self._files: dict[str, MetadataFile] = {}
        self._above = cache(self._covering)
        self._check_new = cache(self._check_new_file)

    def target(self, photo: Photo) -> str:
        return os.path.join(self._place(photo)[0], NAME)  # noqa: PTH118

    def claim(self, photo: Photo) -> str:
        return self.output(photo)

    def need(self, photo: Photo) -> Need | None:
        if photo.name.encode(errors="replace").decode() != photo.name:
            raise InputError("its name is not valid Unicode, so JSON cannot hold it")
        places = self._places(photo) + ([self._place(photo)] if self.options.out_dir else [])
        if not self.options.overwrite and any(self._file(at).has_text.get(key(name)) for at, name in places):
            return None
        if not self._file(folder := self._place(photo)[0]).has_text:
            self._check_new(folder)
        return "caption"

    def write(self, photo: Photo, caption: Caption) -> bool:
        # Runs on a folder and on one below it can choose different files, but both lock the photo's folder.
        home = Path(photo.path).parent
        with locked(home) if not self.options.out_dir and os.access(home, os.W_OK) else nullcontext():
            self._above.cache_clear()
            for folder, _ in self._places(photo):
                self._file(folder).refresh()
            if not self.need(photo):
                return False
            folder, name = self._place(photo)
            return self._file(folder).store(name, self.line(caption), self.options.overwrite)

    def _place(self, photo: Photo) -> Place:
        """The file that has its row, or else the nearest one, or else a new one in the named folder."""
        if self.options.out_dir:
            return self.options.out_dir, photo.name
        used = [(folder, name) for folder, name in self._places(photo) if self._file(folder).has_text]
        listing = [(folder, name) for folder, name in used if key(name) in self._file(folder).has_text]
        return (*listing, *used, (photo.root, photo.name))[0]

    def _places(self, photo: Photo) -> list[Place]:
        """Nearest first."""
        parts = photo.name.split("/")
        below = [(os.path.join(photo.root, *parts[:n]), "/".join(parts[n:])) for n in range(len(parts))]  # noqa: PTH118
        return below[::-1] + [(folder, prefix + photo.name) for folder, prefix in self._above(photo.root)]

    def _covering(self, root: str) -> list[Place]:
        """The folders above whose file has rows for photos in `root`, each with the way down to it."""
        places = []
        for path in _data_set_files_above(root):
            if path.name == NAME:
                prefix = _absolute(root).relative_to(path.parent).as_posix()
                (file := self._file(str(path.parent))).refresh()
                start = f"{key(prefix)}/"
                if any(name.startswith(start) for name in file.has_text):
                    places.append((str(path.parent), f"{prefix}/"))
        return places

    def _check_new_file(self, folder: str) -> None:
        target = Path(folder, NAME)
        for other in _files_below(folder):
            self._check_beside(target, other)
        for other in _data_set_files_above(folder):
            if self.options.out_dir:
                raise FLBError(
                    f"{target} would add missing photos to the data set of {other}; write outside it"
                )
            self._check_beside(target, other)

    def _check_beside(self, target: Path, other: Path) -> None:
        if other.name != NAME:
            fault = "cannot load both"
        elif self._file(str(other.parent)).columns - {"file_name", "text"}:
            fault = "would drop some columns of the other"
        else:
            return
        raise FLBError(
            f"{target} is not written: beside {other}, datasets {fault}; use --out-dir, outside the data set"
        )

    def _file(self, folder: str) -> MetadataFile:
        if folder not in self._files:
            self._files[folder] = MetadataFile(Path(folder, NAME))
        return self._files[folder]


def _absolute(folder: str) -> Path:
    return Path(os.path.abspath(folder))  # noqa: PTH100


def _data_set_files_above(folder: str) -> Iterator[Path]:
    """Other programs use these names too, but without this column."""
    for path in (parent / name for parent in _absolute(folder).parents for name in _NAMES):
        with suppress(OSError), path.open("rb") as file:
            if path.suffix == ".parquet":  # which names its columns at the end
                file.seek(max(0, path.stat().st_size - 2**16))
            if b"file_name" in file.read(2**16):
                yield path


def _files_below(folder: str) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder or "."):
        folders[:] = [name for name in folders if not name.startswith((".", "__"))]  # as the loader does
        yield from (Path(parent, name) for name in files if name in _NAMES)
