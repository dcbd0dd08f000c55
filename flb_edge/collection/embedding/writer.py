"""`--write embedded`: into the photo where ExifTool can do that safely, and else into an XMP sidecar."""

import os
from contextlib import suppress
from pathlib import Path

from flb_edge.collection import marks
from flb_edge.collection.embedded import is_description, read_embedded
from flb_edge.collection.embedding.changes import CAPTIONS, OLDER_CAPTIONS, Changes
from flb_edge.collection.embedding.exiftool import ExifTool, Tags
from flb_edge.collection.embedding.image_data import image_digests
from flb_edge.collection.packet import Packet
from flb_edge.collection.sidecars import Need, Sidecars
from flb_edge.collection.walk import Photo
from flb_edge.collection.write_options import WriteOptions
from flb_edge.collection.xmp import XmpSidecars
from flb_edge.errors import InputError
from flb_edge.results import Caption
from flb_edge.store.atomic import locked, staged

_EXTENSIONS = (".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".png", ".heic", ".heif", ".hif", ".dng")
_TYPES = ("JPEG", "MPO", "TIFF", "PNG", "APNG", "HEIC", "HEIF", "DNG")


class EmbeddedWriter(Sidecars):
    def __init__(self, options: WriteOptions, model: str) -> None:
        super().__init__(options, model)
        self._exiftool = ExifTool()
        self._xmp = XmpSidecars(options, model)

    def target(self, photo: Photo) -> str:
        return photo.path if photo.extension in _EXTENSIONS else self._xmp.target(photo)

    def claim(self, photo: Photo) -> str:
        return self._xmp.claim(photo)

    def need(self, photo: Photo) -> Need | None:
        if photo.extension not in _EXTENSIONS:
            return self._xmp.need(photo)
        if self.options.overwrite:
            return "caption"
        if self._xmp.has_somebodys_caption(photo):
            return None
        own = read_embedded(photo.path)
        is_stale = self.options.redo and marks.model(own.packet) != self.model
        is_free = all(is_stale and marks.is_ours(own.packet, text) for text in own.descriptions)
        return "caption" if is_free else None

    def write(self, photo: Photo, caption: Caption) -> bool:
        if photo.extension not in _EXTENSIONS:
            return self._xmp.write(photo, caption)
        path = Path(photo.path).resolve()  # a link stays a link
        with locked(path.parent):
            while True:
                times, old = path.stat(), path.read_bytes()
                if not self.need(photo):
                    return False
                try:
                    new = self._captioned(path, old, caption)
                except InputError as error:
                    raise InputError(f"it is left untouched: {error}") from error
                # First, so that a run which is killed in between does both again.
                if not self._xmp.bring_in_line(photo, caption):
                    return False
                with staged(path, new) as unfinished:
                    os.utime(unfinished, ns=(times.st_atime_ns, times.st_mtime_ns))
                    if path.read_bytes() == old:  # people's editors do not take our lock
                        unfinished.replace(path)
                        return True

    def repair(self, photo: Photo) -> bool:
        return self._xmp.repair(photo)

    def close(self) -> None:
        self._exiftool.close()

    def _captioned(self, path: Path, old: bytes, caption: Caption) -> bytes:
        own = read_embedded(str(path)).packet
        (wanted := Packet(None)).fill_from(own)
        self._xmp.describe(caption, wanted, own)
        before = self._tags(path, old)
        if (kind := "".join(before.get("File:FileType", ["unknown"]))) not in _TYPES:
            raise InputError(f"its format is {kind}, whatever its name says; use --write xmp")
        described = {tag: list(filter(is_description, before[tag])) for tag in CAPTIONS if tag in before}
        if not self.options.overwrite and not all(
            marks.is_ours(own, t) for ts in described.values() for t in ts
        ):
            raise InputError("it has a caption in a place that only ExifTool reads")
        # Programs would show these in place of ours. A camera's blank one stays if its EXIF resists.
        older = [tag for tag in OLDER_CAPTIONS if any(before.get(tag, ()))]
        if (real := [tag for tag in older if described[tag]]) != older:
            with suppress(InputError):
                return self._proven(path, old, before, Changes(before, wanted, older))
        return self._proven(path, old, before, Changes(before, wanted, real))

    def _proven(self, path: Path, old: bytes, before: Tags, changes: Changes) -> bytes:
        with staged(path, old) as copy:
            new = self._exiftool.changed(copy, changes.assignments)
        changes.check(after := self._tags(path, new))
        if image_digests(old, before) != image_digests(new, after):
            raise InputError("writing would change its image data")
        return new

    def _tags(self, path: Path, data: bytes) -> Tags:
        """ExifTool only ever sees copies, which nobody else changes, and whose extension cannot be wrong."""
        with staged(path, data) as copy:
            return self._exiftool.read(copy)
