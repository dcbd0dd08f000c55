"""What a photo carries inside itself, as the XMP that a new sidecar starts from. The photo is only read."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags, Image

from flb_edge.collection import keywords
from flb_edge.collection.legacy import CAPTION, KEYWORDS, Legacy, decoded, raw_profile
from flb_edge.collection.packet import Packet, storable
from flb_edge.errors import InputError
from flb_edge.media.images import opened

# What cameras write when nobody has written anything.
_BOILERPLATE = {
    "olympus digital camera",
    "sony dsc",
    "konica minolta digital camera",
    "digital camera",
    "default",
}
_FILE_NAME = re.compile(r"dcim\\\S+|p\d{6}")  # as from GoPro, DJI and early Kodak cameras
_IPTC_KEYWORD_BYTES = 64


@dataclass(frozen=True)
class Embedded:
    descriptions: list[str]
    packet: Packet
    flat_keywords: list[str]  # the one list that the first release copied into a sidecar


def is_description(text: str) -> bool:
    text = text.strip("\0 \t\r\n").lower()
    return text not in ("", *_BOILERPLATE) and not _FILE_NAME.fullmatch(text)


def read_embedded(path: str) -> Embedded:
    packet = Packet(None)
    with opened(path) as image:
        if image.format == "PNG":  # its metadata can come after the pixels
            image.load()
        legacy = Legacy.of(image)
        packet.fill_from(_packet(image, path))
        descriptions = [
            legacy.text(ExifTags.Base.ImageDescription),
            *legacy.iptc[CAPTION],
            str(image.info.get("Description", "")),  # a PNG's or a clip's own
            *packet.texts("dc:description"),
        ]
    flat_keywords = packet.texts(keywords.FLAT) or legacy.iptc[KEYWORDS]
    _drop_what_would_mislead(packet, legacy)
    packet.fill_from(legacy.as_xmp())
    # Immich takes any such date in a sidecar over all those in the photo.
    if packet.texts("xmp:CreateDate") and legacy.exif_date and not packet.texts("exif:DateTimeOriginal"):
        packet.set_text("exif:DateTimeOriginal", legacy.exif_date)
    cut_short = {word.encode()[:_IPTC_KEYWORD_BYTES].decode(errors="ignore") for word in flat_keywords}
    cut_short -= set(flat_keywords)
    keywords.add_to_present_lists(packet, [word for word in legacy.keywords if word not in cut_short])
    return Embedded(list(filter(is_description, descriptions)), packet, flat_keywords)


def _packet(image: Image.Image, path: str) -> Packet:
    data = image.info.get("xmp") or raw_profile(image, "xmp")
    if image.format in ("GIF", "JPEG2000"):  # Pillow does not look for theirs
        found = re.search(rb"<x:xmpmeta.*?</x:xmpmeta>", Path(path).read_bytes(), re.DOTALL)
        data = found[0] if found else b""
    data = data.encode() if isinstance(data, str) else data
    with suppress(InputError):
        return Packet(data)
    with suppress(InputError):  # other programs read past stray bytes, too
        return Packet(storable(decoded(data)).encode(), salvage=True)
    return Packet(None)


def _drop_what_would_mislead(packet: Packet, legacy: Legacy) -> None:
    """Inside the photo these are overruled or ignored, but in a sidecar they would be believed."""
    for name in ("tiff:ImageWidth", "tiff:ImageLength", "photoshop:SidecarForExtension"):
        packet.remove(name)
    if packet.texts("tiff:Orientation") != [legacy.text(ExifTags.Base.Orientation)]:
        packet.remove("tiff:Orientation")
    # An export of darktable's lists the edits that are in its pixels, and darktable would make them again.
    # It reads none of a sidecar that has its namespace but no version.
    kept = ("darktable:colorlabels", "darktable:xmp_version") if packet.texts("darktable:colorlabels") else ()
    for name in packet.names_in("darktable"):
        if name not in kept:
            packet.remove(name)
