"""Sidecars of version 1 hid what their photo carries, and had keywords where few programs look."""

from flb_edge.collection import keywords, marks
from flb_edge.collection.embedded import Embedded
from flb_edge.collection.packet import Packet


def repair(sidecar: Packet, embedded: Embedded) -> None:
    """A field that the sidecar has is kept, since it may have been edited."""
    photo, flat = embedded.packet, sidecar.texts(keywords.FLAT)
    # With its own keywords, version 1 copied the photo's. One that is missing now was taken out.
    if sidecar.texts(marks.KEYWORDS):
        garbled = {_as_version_1_read(word): word for word in embedded.flat_keywords}
        garbled = {wrong: word for wrong, word in garbled.items() if "\ufffd" in wrong and wrong in flat}
        keywords.discard(sidecar, garbled)
        keywords.add_to_present_lists(sidecar, garbled.values())
        flat = sidecar.texts(keywords.FLAT)
        keywords.prune(photo, set(embedded.flat_keywords) - set(flat))
    # What somebody's own sidecar lacks, they may have removed.
    if not sidecar.was_added_to_another_programs_file(marks.TEXTS):
        inherit(sidecar, photo)
    keywords.add(sidecar, photo, [word for word in sidecar.texts(marks.KEYWORDS) if word in flat])
    marks.set_model(sidecar, marks.model(sidecar))


def inherit(sidecar: Packet, photo: Packet) -> None:
    """Gives a sidecar all that it would hide of the photo's."""
    if not sidecar.is_empty:
        keywords.merge(sidecar, photo)
    sidecar.fill_from(photo)


def _as_version_1_read(word: str) -> str:
    return word.encode("cp1252", "replace").decode(errors="replace")
