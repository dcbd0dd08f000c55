"""XMP sidecars that Immich, digiKam and darktable read, merged into whatever is there."""

import hashlib
import os
from pathlib import Path

from flb_edge.atomic import write_atomically
from flb_edge.caption import Caption
from flb_edge.collection.embedded import is_description, read_embedded
from flb_edge.collection.packet import Packet, storable
from flb_edge.collection.sidecars import Sidecars, read_if_there
from flb_edge.collection.walk import Photo
from flb_edge.decoding.sentences import within_limit
from flb_edge.errors import InputError

# Immich prefers the second, so a camera's blank EXIF description would hide the first alone.
DESCRIPTIONS = ("dc:description", "tiff:ImageDescription")
ALT_TEXT, ALT_TEXT_LIMIT = "Iptc4xmpCore:AltTextAccessibility", 250
# Our marks. A text is ours only while its digest is listed, so an edited one becomes the user's.
OUR_TEXTS, OUR_KEYWORDS, OUR_MODEL = "flb:Digests", "flb:Keywords", "flb:Model"


class XmpSidecars(Sidecars):
    def target(self, photo: Photo) -> str:
        """The sidecar that exists, since a second one would hide it from Immich."""
        if existing := _existing(self.output(photo)):
            return existing[0]
        if self.options.out_dir and (originals := _existing(photo.path)):
            return str(Path(self.output(photo)).with_name(Path(originals[0]).name))
        return f"{self.output(photo)}.xmp"

    def wants_caption(self, photo: Photo) -> bool:
        packets = [_read(path) for path in self._sidecars(photo)]
        if self.options.overwrite:
            return True
        described = [
            (p, text) for p in packets for n in DESCRIPTIONS for text in p.texts(n) if is_description(text)
        ]
        for packet, text in described:
            if not (self.options.redo and _is_ours(packet, text)):
                return False
        if described and packets[0].texts(OUR_MODEL) == [self.model]:
            return False
        return not read_embedded(photo.path).has_description

    def write(self, photo: Photo, caption: Caption) -> bool:
        if not self.wants_caption(photo):
            return False
        packet = next(map(_read, self._sidecars(photo)), None) or Packet(None)
        embedded, text = read_embedded(photo.path), storable(self.line(caption))
        for name in DESCRIPTIONS:
            packet.set_default_language(name, text)
        ours = [text]
        old_alt_text = packet.texts(ALT_TEXT) or embedded.alt_text
        was_ours = [_is_ours(packet, old) for old in old_alt_text]
        if (self.options.alt_text and (self.options.overwrite or not old_alt_text)) or (
            was_ours and all(was_ours)
        ):
            ours.append(within_limit(text, ALT_TEXT_LIMIT))
            packet.set_default_language(ALT_TEXT, ours[-1])
        _add_keywords(packet, [found.name for found in caption.objects], embedded.keywords)
        packet.set_text(OUR_TEXTS, " ".join(dict.fromkeys(map(_digest, ours))))
        packet.set_text(OUR_MODEL, self.model)
        write_atomically(Path(self.target(photo)), packet.to_bytes())
        return True

    def _sidecars(self, photo: Photo) -> list[str]:
        return _existing(self.output(photo)) + (_existing(photo.path) if self.options.out_dir else [])


def _add_keywords(packet: Packet, names: list[str], embedded: list[str]) -> None:
    stale = packet.texts(OUR_KEYWORDS)
    theirs = [keyword for keyword in packet.texts("dc:subject") if keyword not in stale]
    # A sidecar's list replaces the photo's own in most programs, so a new list starts from that one.
    carried = embedded if names and not theirs else []
    known = {keyword.casefold() for keyword in theirs + carried}
    new = [name for name in dict.fromkeys(names) if name.casefold() not in known]
    if stale or new:
        packet.change_bag("dc:subject", stale, carried + new)
        packet.change_bag(OUR_KEYWORDS, stale, new)


def _existing(photo: str) -> list[str]:
    stems = (photo, os.path.splitext(photo)[0])  # noqa: PTH122
    return [path for stem in stems for end in (".xmp", ".XMP") if os.path.lexists(path := stem + end)]


def _read(path: str) -> Packet:
    try:
        return Packet(read_if_there(path))
    except InputError as error:
        raise InputError(f"{path} is left untouched: {error}") from error


def _digest(text: str) -> str:
    return hashlib.sha256(text.strip().encode()).hexdigest()[:16]


def _is_ours(packet: Packet, text: str) -> bool:
    return _digest(text) in " ".join(packet.texts(OUR_TEXTS)).split()
