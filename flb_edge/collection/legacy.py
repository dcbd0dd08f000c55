"""EXIF and IPTC fields as XMP, by the mapping of the Metadata Working Group and of IPTC Core.

Only what a sidecar can hide is mapped. Programs go on reading exposure and GPS from the photo itself.
"""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from PIL import ExifTags, Image, TiffImagePlugin

from flb_edge.collection.packet import Packet

_Tag = ExifTags.Base
# By their numbers in IPTC's second record.
KEYWORDS, CAPTION = 25, 120
_TITLE, _CATEGORIES, _DATE, _TIME, _BYLINE, _COPYRIGHT = 5, 20, 55, 60, 80, 116
_PLAIN_TEXTS = {
    10: "photoshop:Urgency",
    15: "photoshop:Category",
    40: "photoshop:Instructions",
    85: "photoshop:AuthorsPosition",
    90: "photoshop:City",
    92: "Iptc4xmpCore:Location",
    95: "photoshop:State",
    100: "Iptc4xmpCore:CountryCode",
    101: "photoshop:Country",
    103: "photoshop:TransmissionReference",
    105: "photoshop:Headline",
    110: "photoshop:Credit",
    115: "photoshop:Source",
    122: "photoshop:CaptionWriter",
}
_IPTC_RESOURCE = 0x0404
_DATASET = re.compile(rb"\x1c(.)(.)([\0-\x7f].)", re.DOTALL)  # record, number and length


@dataclass(frozen=True)
class Legacy:
    exif: dict[int, object]
    iptc: defaultdict[int, list[str]]

    @classmethod
    def of(cls, image: Image.Image) -> "Legacy":
        exif = image.getexif()
        return cls({**exif.get_ifd(ExifTags.IFD.Exif), **exif}, _datasets(_iptc_bytes(image)))

    def text(self, tag: int) -> str:
        value = self.exif.get(tag, "")
        # Pillow reads these as Latin-1, and most programs write UTF-8.
        data = value if isinstance(value, bytes) else str(value).encode("latin-1", "replace")
        return "\n".join(filter(None, map(str.strip, decoded(data).split("\0"))))

    @property
    def keywords(self) -> list[str]:
        windows = self.exif.get(_Tag.XPKeywords)
        text = windows.decode("utf-16-le", "replace") if isinstance(windows, bytes) else ""
        return self.iptc[KEYWORDS] or [word.strip() for word in text.strip("\0").split(";") if word.strip()]

    @property
    def exif_date(self) -> str:
        date = _iso_date(self.text(_Tag.DateTimeOriginal), "%Y:%m:%d %H:%M:%S")
        fraction, zone = self.text(_Tag.SubsecTimeOriginal), self.text(_Tag.OffsetTimeOriginal)
        fraction = f".{fraction}" if re.fullmatch(r"[0-9]+", fraction) else ""
        return date and date + fraction + (zone if re.fullmatch(r"[+-]\d\d:\d\d", zone) else "")

    @property
    def iptc_date(self) -> str:
        day, time = ("".join(self.iptc[number][:1]) for number in (_DATE, _TIME))
        exact = _iso_date(day + time, "%Y%m%d%H%M%S%z") or _iso_date(day + time, "%Y%m%d%H%M%S")
        return exact or _iso_date(day, "%Y%m%d")[:10]

    def as_xmp(self) -> Packet:
        """Without the description and the keywords, which are not simply copied."""
        packet, iptc = Packet(None), self.iptc
        texts = {name: "".join(iptc[number][:1]) for number, name in _PLAIN_TEXTS.items()}
        if re.fullmatch(r"[0-5]", rating := self.text(_Tag.Rating)):
            texts["xmp:Rating"] = rating
        # Where the two disagree, programs differ on which they show, and each should go on as it does.
        if not (self.exif_date and self.iptc_date) or self.exif_date[:10] == self.iptc_date[:10]:
            texts["photoshop:DateCreated"] = self.exif_date or self.iptc_date
        for name, text in texts.items():
            if text:
                packet.set_text(name, text)
        for name, text in (
            ("dc:title", "".join(iptc[_TITLE][:1])),
            ("dc:rights", self.text(_Tag.Copyright) or "".join(iptc[_COPYRIGHT][:1])),
            ("exif:UserComment", _user_comment(self.exif.get(_Tag.UserComment))),
        ):
            if text:
                packet.set_default_language(name, text)
        artist = self.text(_Tag.Artist)
        packet.extend("dc:creator", artist.split("; ") if artist else iptc[_BYLINE], "rdf:Seq")
        packet.extend("photoshop:SupplementalCategories", iptc[_CATEGORIES])
        return packet


def decoded(data: bytes) -> str:
    """These fields name no encoding that can be trusted. This is the Metadata Working Group's rule."""
    with suppress(UnicodeDecodeError):
        return data.decode()
    return data.decode("cp1252", "replace")


def raw_profile(image: Image.Image, kind: str) -> bytes:
    """How ImageMagick, Exiv2 and ExifTool put metadata into a PNG: a name, a length and hex digits."""
    with suppress(ValueError):
        return bytes.fromhex("".join(image.info.get(f"Raw profile type {kind}", "").strip().splitlines()[2:]))
    return b""


def _iptc_bytes(image: Image.Image) -> bytes:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return bytes(image.tag.tagdata.get(TiffImagePlugin.IPTC_NAA_CHUNK, b""))
    data: bytes = image.info.get("photoshop", {}).get(_IPTC_RESOURCE) or raw_profile(image, "iptc")
    return data.partition(b"8BIM\4\4")[2][6:] if data.startswith(b"8BIM") else data


def _datasets(data: bytes) -> defaultdict[int, list[str]]:
    """Pillow's reader gives nothing for a PNG, and fails on a damaged ending."""
    datasets, end = defaultdict[int, list[str]](list), 0
    while found := _DATASET.match(data, end):
        end = found.end() + int.from_bytes(found[3], "big")
        if found[1] == b"\2" and (text := decoded(data[found.end() : end]).strip("\0 \t\r\n")):
            datasets[found[2][0]].append(text)
    return datasets


def _user_comment(value: object) -> str:
    """Eight bytes name its encoding. Cameras also fill it with data of their own."""
    data = value if isinstance(value, bytes) else str(value or "").encode("latin-1", "replace")
    code, data = data[:8].rstrip(b"\0"), data[8:]
    if code == b"UNICODE":  # of either byte order, whatever the file's is: the right one has fewer scripts
        readings = (data.decode(f"utf-16-{order}", "replace") for order in ("le", "be"))
        text = min(readings, key=lambda text: len({ord(c) >> 8 for c in text})).lstrip("\ufeff")
    else:
        text = decoded(data) if code in (b"ASCII", b"") else ""
    text = text.strip("\0 ")
    return text if "".join(text.split()).isprintable() else ""


def _iso_date(text: str, layout: str) -> str:
    with suppress(ValueError):
        return datetime.strptime(text, layout).isoformat()
    return ""
