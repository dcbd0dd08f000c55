"""The description and keywords that a photo carries inside itself. The photo is only ever read."""

from contextlib import suppress
from dataclasses import dataclass

from PIL import ExifTags, Image, IptcImagePlugin

from flb_edge.collection.packet import Packet
from flb_edge.errors import InputError
from flb_edge.images import opened

# What cameras write when nobody has written anything.
_BOILERPLATE = {
    "olympus digital camera",
    "sony dsc",
    "konica minolta digital camera",
    "digital camera",
    "default",
}
_IPTC_KEYWORDS, _IPTC_CAPTION = (2, 25), (2, 120)


@dataclass(frozen=True)
class Embedded:
    has_description: bool
    alt_text: list[str]
    keywords: list[str]


def is_description(text: str) -> bool:
    return text.strip("\0 \t\r\n").lower() not in ("", *_BOILERPLATE)


def read_embedded(path: str) -> Embedded:
    with opened(path) as image:
        exif, iptc, packet = image.getexif(), IptcImagePlugin.getiptcinfo(image) or {}, _packet(image)
        descriptions = [
            *_texts(exif.get(ExifTags.Base.ImageDescription)),
            *_texts(iptc.get(_IPTC_CAPTION)),
            *_texts(image.info.get("Description")),  # PNG's own
            *packet.texts("dc:description"),
        ]
    keywords = packet.texts("dc:subject") or _texts(iptc.get(_IPTC_KEYWORDS))
    alt_text = packet.texts("Iptc4xmpCore:AltTextAccessibility")
    return Embedded(any(map(is_description, descriptions)), alt_text, keywords)


def _packet(image: Image.Image) -> Packet:
    data = image.info.get("xmp") or b""
    with suppress(InputError):  # no viewer would show anything from a broken packet
        return Packet((data.encode() if isinstance(data, str) else data).rstrip(b"\0"))
    return Packet(None)


def _texts(value: object) -> list[str]:
    values = value if isinstance(value, list) else [value] if value else []
    return [each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in values]
