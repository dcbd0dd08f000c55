"""What ExifTool is to change in a photo, and the proof that it changed nothing else."""

import re
from collections.abc import Collection

from flb_edge.collection import marks
from flb_edge.collection.embedding.exiftool import Tags
from flb_edge.collection.packet import Packet
from flb_edge.errors import InputError

_IN_LANGUAGES = {
    "dc:description": "XMP-dc:Description",
    "tiff:ImageDescription": "XMP-tiff:ImageDescription",
    "Iptc4xmpCore:AltTextAccessibility": "XMP-iptcCore:AltTextAccessibility",
}
_MARKS = {marks.TEXTS: "XMP-flb:Digests", marks.MODEL: "XMP-flb:CaptionModel"}
_OUR_KEYWORDS = "XMP-flb:Keywords"
_LISTS = {
    "dc:subject": "XMP-dc:Subject",
    "lr:hierarchicalSubject": "XMP-lr:HierarchicalSubject",
    "digiKam:TagsList": "XMP-digiKam:TagsList",
    "MicrosoftPhoto:LastKeywordXMP": "XMP-microsoft:LastKeywordXMP",
    "mediapro:CatalogSets": "XMP-mediapro:CatalogSets",
    marks.KEYWORDS: _OUR_KEYWORDS,
}
_IPTC_CAPTION, _IPTC_DIGEST = "IPTC:Caption-Abstract", "Photoshop:IPTCDigest"
OLDER_CAPTIONS = ("IFD0:ImageDescription", _IPTC_CAPTION, "PNG:Description")
CAPTIONS = (*OLDER_CAPTIONS, "XMP-dc:Description", "XMP-tiff:ImageDescription")
# Where things lie in the file, and what ExifTool says of it and of itself.
_LAYOUT = re.compile(
    r"SourceFile|ExifTool:\w+|XMP-x:XMPToolkit|XMP-xmpNote:HasExtendedXMP|\w+:(Current)?IPTCDigest"
    r"|QuickTime:MediaData(Size|Offset)?"
    r"|(?!XMP).*:((Strip|Tile)Offsets|(Thumbnail|Preview|\w*Data|IFD)Offset|\w*(Image|FromRaw|JXL)Start)"
)


class Changes:
    def __init__(self, before: Tags, wanted: Packet, emptied: Collection[str]) -> None:
        """A list is only added to, so it keeps even what we could not read. Our old keywords can go."""
        self.assignments = [(f"{tag}^", "") for tag in emptied]
        self._expected = before | {tag: [""] for tag in emptied}
        if _IPTC_CAPTION in emptied and before.get(_IPTC_DIGEST) == before.get("File:CurrentIPTCDigest"):
            self.assignments.append((_IPTC_DIGEST, "new"))  # or Adobe's programs prefer IPTC to our XMP
        ours = " ".join(wanted.texts(marks.TEXTS))
        for name, tag in (_IN_LANGUAGES | _MARKS).items():
            for text in wanted.texts(name)[:1]:
                if name in _MARKS or marks.digest(text) in ours:
                    self.assignments.append((tag if name in _MARKS else f"{tag}-x-default", text))
                    self._expected[tag] = [text]
        for name, tag in _LISTS.items():
            old, new = before.get(tag, []), wanted.texts(name)
            gone = [word for word in old if word in before.get(_OUR_KEYWORDS, []) and word not in new]
            added = [word for word in new if word not in map(str.strip, old)]
            self.assignments += [(f"{tag}-", word) for word in gone] + [(f"{tag}+", word) for word in added]
            self._expected[tag] = [word for word in old if word not in gone] + added

    def check(self, after: Tags) -> None:
        for tag in sorted(self._expected.keys() | after.keys()):
            expected, found = (sorted(tags.get(tag, [])) for tags in (self._expected, after))
            if expected != found and not _LAYOUT.fullmatch(tag):
                raise InputError(f"writing would change its {tag}")
