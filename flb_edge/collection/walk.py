"""Finds the photos in folders, in an order that is the same on every machine."""

import hashlib
import os
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from flb_edge.errors import InputError
from flb_edge.media import file_kinds

_THUMBNAIL_FOLDERS = ("@eaDir", "__MACOSX")


@dataclass(frozen=True, slots=True)
class Photo:
    """Text and not Paths, which would cost seconds and megabytes in a large archive."""

    root: str  # the folder that the user named, or the one around a named file
    name: str  # below the root, with forward slashes

    @property
    def path(self) -> str:
        return os.path.join(self.root, self.name)  # noqa: PTH118

    @property
    def extension(self) -> str:
        return os.path.splitext(self.name)[1].lower()  # noqa: PTH122

    def in_shard(self, number: int, count: int) -> bool:
        """By name alone, so that it holds wherever the folder is mounted and whatever is added to it."""
        if count == 1:
            return True
        name = unicodedata.normalize("NFC", self.name).encode(errors="surrogatepass")
        return int.from_bytes(hashlib.sha256(name).digest()[:8], "big") % count == number - 1


def find_photos(
    paths: Iterable[str], recursive: bool, extensions: tuple[str, ...] = file_kinds.PHOTO
) -> Iterator[Photo | tuple[str, InputError]]:
    """Each photo once, and an error for each folder that cannot be read."""
    seen: set[tuple[str, str]] = set()
    walked: set[str] = set()
    for path in paths:
        if Path(path).is_dir():
            found = _walk(path, recursive, extensions, walked)
        else:
            folder, name = os.path.split(path)
            found = iter([(os.path.realpath(folder), Photo(folder, name))])
        for place, photo in found:
            if isinstance(photo, InputError):
                yield place, photo
            elif (key := (place, photo.name.rpartition("/")[2])) not in seen:
                seen.add(key)
                yield photo


def _walk(
    root: str, recursive: bool, extensions: tuple[str, ...], walked: set[str]
) -> Iterator[tuple[str, Photo | InputError]]:
    real_folders, links = [""], list[str]()
    # Links wait, so that a folder which can be reached both ways is found under its own name.
    while real_folders or links:
        prefix = real_folders.pop() if real_folders else links.pop(0)
        folder = Path(root, prefix)
        if (real := os.path.realpath(folder)) in walked:
            continue
        walked.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            yield str(folder), InputError(f"cannot read the folder: {error.strerror}")
            continue
        below: list[str] = []
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _THUMBNAIL_FOLDERS:
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                if recursive:
                    (links if entry.is_symlink() else below).append(f"{prefix}{entry.name}/")
            elif entry.name.lower().endswith(extensions) and (entry.is_symlink() or entry.is_file()):
                yield real, Photo(root, prefix + entry.name)
        real_folders += reversed(below)
