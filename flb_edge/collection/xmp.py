"""XMP sidecars that Immich, digiKam and darktable read, merged into whatever is there."""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path

from flb_edge.collection import keywords, marks
from flb_edge.collection.embedded import is_description, read_embedded
from flb_edge.collection.packet import Packet, storable
from flb_edge.collection.repair import inherit, repair
from flb_edge.collection.sidecars import Need, Sidecars
from flb_edge.collection.walk import Photo
from flb_edge.collection.write_options import WriteOptions
from flb_edge.decoding.text.sentences import within_limit
from flb_edge.errors import InputError
from flb_edge.media import file_kinds
from flb_edge.results import Caption
from flb_edge.store.atomic import read_if_there, update

# Immich prefers the second, so a camera's blank EXIF description would hide the first alone.
DESCRIPTIONS = ("dc:description", "tiff:ImageDescription")
ALT_TEXT, ALT_TEXT_LIMIT = "Iptc4xmpCore:AltTextAccessibility", 250
_FOR_EXTENSION = "photoshop:SidecarForExtension"
_KINDS, _PHOTO_RANK = {*file_kinds.PHOTO, *file_kinds.RAW, *file_kinds.VIDEO}, 2
_SPELLINGS = {"jpeg": "jpg", "jpe": "jpg", "tiff": "tif", "heif": "heic"}


class XmpSidecars(Sidecars):
    def __init__(self, options: WriteOptions, model: str) -> None:
        super().__init__(options, model)
        self._owners = lru_cache(16)(_owners)
        self._would_hide_a_caption = cache(self._check_namesakes)

    def target(self, photo: Photo) -> str:
        """The sidecar that exists, since a second one would hide it from Immich. It finds no `.XMP`."""
        beside = self.output(photo)
        names = [os.path.basename(path) for path in self._sidecars(photo) if path.endswith(".xmp")]  # noqa: PTH119
        if names:
            return os.path.join(os.path.dirname(beside), names[0])  # noqa: PTH118, PTH120
        lightrooms = f"{os.path.splitext(beside)[0]}.xmp"  # noqa: PTH122
        is_raw = photo.extension in file_kinds.RAW
        is_free = is_raw and self._is_own(photo, lightrooms) and not self._would_hide_a_caption(photo)
        return lightrooms if is_free else f"{beside}.xmp"

    def need(self, photo: Photo) -> Need | None:
        packets = self._packets(photo)
        if self._wants_caption(photo, packets):
            return "caption"
        # The source of an --out-dir is never changed.
        is_in_reach = not self.options.out_dir or bool(_existing(self.output(photo)))
        return "repair" if packets and marks.is_version_1(packets[0]) and is_in_reach else None

    def write(self, photo: Photo, caption: Caption) -> bool:
        return self._update(photo, lambda: self.need(photo) == "caption", partial(self.describe, caption))

    def repair(self, photo: Photo) -> bool:
        return self._update(photo, lambda: self.need(photo) == "repair", lambda sidecar, own: None)

    def has_somebodys_caption(self, photo: Photo) -> bool:
        return not all(marks.is_ours(*found) for found in _descriptions(self._packets(photo)))

    def bring_in_line(self, photo: Photo, caption: Caption) -> bool:
        """An existing sidecar would hide a caption that goes into its photo. False if it has somebody's."""
        return not self._sidecars(photo) or self._update(
            photo,
            lambda: self.options.overwrite or not self.has_somebodys_caption(photo),
            partial(self.describe, caption),
        )

    def _update(
        self, photo: Photo, is_due: Callable[[], bool], change: Callable[[Packet, Packet], None]
    ) -> bool:
        def changed(old: bytes | None) -> bytes | None:
            if not is_due():
                return None
            sidecar, embedded = next(iter(self._packets(photo)), Packet(None)), read_embedded(photo.path)
            # Until now, programs have shown the photo's own fields.
            if sidecar.is_empty or not any(path.endswith(".xmp") for path in self._sidecars(photo)):
                inherit(sidecar, embedded.packet)
            if marks.is_version_1(sidecar):
                repair(sidecar, embedded)
            change(sidecar, embedded.packet)
            if (
                old is None
                and Path(target).stem != Path(photo.name).name
                and photo.extension in file_kinds.RAW
            ):
                sidecar.set_text(_FOR_EXTENSION, photo.extension[1:].upper())  # as Lightroom does
            return sidecar.to_bytes()

        target = self.target(photo)
        return update(Path(target), changed)

    def _wants_caption(self, photo: Photo, packets: list[Packet]) -> bool:
        if self.options.overwrite:
            return True
        described = _descriptions(packets)
        for packet, text in described:
            if not (self.options.redo and marks.is_ours(packet, text)):
                return False
        if described and marks.model(packets[0]) == self.model:
            return False
        return not read_embedded(photo.path).descriptions

    def describe(self, caption: Caption, sidecar: Packet, own: Packet) -> None:
        text = storable(self.line(caption))
        for name in DESCRIPTIONS:
            sidecar.set_default_language(name, text)
        ours = [text]
        old_alt_text = sidecar.texts(ALT_TEXT) or own.texts(ALT_TEXT)
        was_ours = [marks.is_ours(sidecar, old) for old in old_alt_text]
        if (self.options.alt_text and (self.options.overwrite or not old_alt_text)) or (
            was_ours and all(was_ours)
        ):
            ours.append(within_limit(text, ALT_TEXT_LIMIT))
            sidecar.set_default_language(ALT_TEXT, ours[-1])
        _replace_our_keywords(sidecar, own, [found.name for found in caption.objects])
        sidecar.set_text(marks.TEXTS, " ".join(dict.fromkeys(map(marks.digest, ours))))
        marks.set_model(sidecar, self.model)

    def _packets(self, photo: Photo) -> list[Packet]:
        """The first is the one to go on from."""
        return [_read(path) for path in self._sidecars(photo)] or self._misplaced(photo)

    def _misplaced(self, photo: Photo) -> list[Packet]:
        """The caption that version 1 put into the RAW file's sidecar, as a sidecar of its own."""
        for path in _existing(self.output(photo)) if photo.extension in file_kinds.PHOTO else ():
            with suppress(InputError):
                named = "".join((other := _read(path)).texts(_FOR_EXTENSION))
                owner = f".{_format(named or Path(path[:-4]).suffix)}"
                if marks.is_version_1(other) and owner not in file_kinds.PHOTO:
                    return [_our_part(other)]
        return []

    def _sidecars(self, photo: Photo) -> list[str]:
        paths = _existing(self.output(photo)) + (_existing(photo.path) if self.options.out_dir else [])
        return [path for path in paths if self._is_own(photo, path)]

    def _is_own(self, photo: Photo, sidecar: str) -> bool:
        """`IMG_1.xmp` is the file's that it names, or else the RAW file's, the photo's or the clip's."""
        folder, name = os.path.split(photo.path)
        if os.path.basename(sidecar)[:-4] == name:  # noqa: PTH119
            return True
        stem, extension = os.path.splitext(name)  # noqa: PTH122
        with suppress(InputError, OSError):  # which is reported, if the sidecar is this photo's
            if named := _read(sidecar).texts(_FOR_EXTENSION):
                return _format(named[0]) == _format(extension)
        # As with IMG_1.CR2.jpg, which was exported from IMG_1.CR2.
        if Path(folder, stem).is_file():
            return False
        # Two photos both claim it, and are reported.
        rank, others = _rank(photo), map(_rank, self._namesakes(photo))
        return all(rank < other or rank == other == _PHOTO_RANK for other in others)

    def _namesakes(self, photo: Photo) -> list[Photo]:
        folder, name = os.path.split(photo.path)
        names = self._owners(folder).get(name.rpartition(".")[0].casefold(), ())
        return [Photo(folder, other) for other in names if other.casefold() != name.casefold()]

    def _check_namesakes(self, raw: Photo) -> bool:
        """Immich and darktable also apply `IMG_1.xmp` to a JPEG that has no sidecar of its own."""
        for other in self._namesakes(raw):
            if other.extension in file_kinds.PHOTO and not Path(f"{other.path}.xmp").exists():
                with suppress(InputError):
                    own = read_embedded(other.path)
                    if not all(marks.is_ours(own.packet, text) for text in own.descriptions):
                        return True
        return False


def _descriptions(packets: list[Packet]) -> list[tuple[Packet, str]]:
    return [(p, text) for p in packets for n in DESCRIPTIONS for text in p.texts(n) if is_description(text)]


def _replace_our_keywords(sidecar: Packet, own: Packet, names: list[str]) -> None:
    keywords.discard(sidecar, sidecar.texts(marks.KEYWORDS))
    sidecar.remove(marks.KEYWORDS)
    if names and not keywords.known(sidecar):  # our list would replace the photo's
        keywords.merge(sidecar, own)
    known = keywords.known(sidecar)
    new = [name for name in names if name.casefold() not in known]
    keywords.add(sidecar, own, new)
    sidecar.extend(marks.KEYWORDS, new)


def _our_part(packet: Packet) -> Packet:
    part = Packet(None)
    for name in (*DESCRIPTIONS, ALT_TEXT):
        for text in packet.texts(name)[:1]:
            if name != ALT_TEXT or marks.is_ours(packet, text):
                part.set_default_language(name, text)
    words = [word for word in packet.texts(marks.KEYWORDS) if word in packet.texts(keywords.FLAT)]
    for name in (keywords.FLAT, marks.KEYWORDS):
        part.extend(name, words)
    for name in (marks.TEXTS, marks.MODEL_IN_VERSION_1):
        part.set_text(name, " ".join(packet.texts(name)))
    return part


def _existing(photo: str) -> list[str]:
    stems = (photo, os.path.splitext(photo)[0])  # noqa: PTH122
    return [path for end in (".xmp", ".XMP") for stem in stems if os.path.lexists(path := stem + end)]


def _owners(folder: str) -> dict[str, list[str]]:
    """For each stem, the names of the files that could have a sidecar."""
    owners = defaultdict(list)
    for name in os.listdir(folder or "."):  # noqa: PTH208
        stem, extension = os.path.splitext(name.casefold())  # noqa: PTH122
        if extension in _KINDS:
            owners[stem].append(name)
    return owners


def _rank(photo: Photo) -> int:
    """Lightroom writes into a DNG, and keeps `IMG_1.xmp` for the RAW file that it was made from."""
    if photo.extension in file_kinds.RAW:
        return photo.extension == ".dng"
    return _PHOTO_RANK + (photo.extension in file_kinds.VIDEO)


def _format(extension: str) -> str:
    extension = extension.lower().lstrip(".")
    return _SPELLINGS.get(extension, extension)


def _read(path: str) -> Packet:
    try:
        return Packet(read_if_there(path))
    except InputError as error:
        raise InputError(f"{path} is left untouched: {error}") from error
