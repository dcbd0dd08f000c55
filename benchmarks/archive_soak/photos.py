"""Photos for `--write embedded`, and a check that uses neither ExifTool nor the product's readers."""

import os
import random
from pathlib import Path

from lxml import etree
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin
from pillow_heif import register_heif_opener

from benchmarks.archive_soak.archive import XMP
from flb_edge.store.atomic import locked

PHOTOS = 12
_FORMATS = {"jpg": "JPEG", "png": "PNG", "tif": "TIFF", "heic": "HEIF"}
_LONG_AGO = 10**9


class Photos:
    def __init__(self, root: Path, chance: random.Random) -> None:
        register_heif_opener()
        self.root, self.chance = root, chance
        kinds = list(_FORMATS)
        self.names = [f"{'sub/' * (n % 3 == 0)}{n} é.{kinds[n % len(kinds)]}" for n in range(PHOTOS)]
        self.theirs: dict[str, str] = {}
        self.ours: dict[str, str] = {}  # as first seen
        self.edits = 0
        self._lasting: dict[str, object] = {}
        self._faults: set[tuple[str, str]] = set()
        (root / "sub").mkdir(parents=True)
        for name in self.names:
            self._save(name, f"Grandma's {name}" if chance.random() < 0.15 else "")

    @property
    def faults(self) -> list[str]:
        return [fault for fault, _ in self._faults]

    def edit(self, kind: str) -> None:
        """Somebody saves other pixels and fields, with a caption or before there is one."""
        name = self.chance.choice(self.names)
        with locked((self.root / name).parent):
            is_described = _read(self.root / name)[0] or self.chance.random() < 0.3
            self.edits += 1
            self._save(name, f"edit {self.edits}" if is_described else "")

    def check(self, kind: str, is_finished: bool) -> None:
        for name in self.names:
            texts, lasting = _read(self.root / name)
            if texts and name not in self.theirs:
                self.ours.setdefault(name, texts[0])
            expected = self.theirs.get(name) or self.ours.get(name)
            if (expected or is_finished) and texts != [expected]:
                self._faults.add((f"{kind}: a caption is missing, doubled or replaced", name))
            if lasting != self._lasting[name]:
                self._faults.add((f"{kind}: a photo's pixels, fields, time, owner or mode changed", name))

    def _save(self, name: str, caption: str) -> None:
        fields = f"<dc:source>{self.edits}</dc:source>"
        if caption:
            self.theirs[name] = caption
            fields += f"<dc:description>{caption}</dc:description>"
        xmp, exif, png = XMP.format(fields), Image.Exif(), PngImagePlugin.PngInfo()
        exif[ExifTags.Base.Artist], exif[ExifTags.Base.ImageDescription] = "Ann", "SONY DSC"
        png.add_itxt("XML:com.adobe.xmp", xmp)
        kind, saved = _FORMATS[name.rpartition(".")[2]], self.root / ".saving"
        if kind == "TIFF":
            exif[TiffImagePlugin.XMP] = xmp.encode()
        picture = Image.frombytes("RGB", (64, 64), self.chance.randbytes(3 * 64**2))
        picture.save(saved, kind, exif=exif, xmp=xmp.encode(), pnginfo=png)
        saved.chmod(0o640)
        os.utime(saved, (_LONG_AGO, _LONG_AGO + self.edits))
        if os.geteuid() == 0:
            os.chown(saved, 1000, 1000)
        self._lasting[name] = _read(saved)[1]
        saved.replace(self.root / name)


def _read(path: Path) -> tuple[list[str], object]:
    """Its captions, and all that must stay as it is."""
    with path.open("rb") as file, Image.open(file) as image:
        status, pixels = os.fstat(file.fileno()), image.tobytes()
        xmp = etree.fromstring(image.info["xmp"])
        fields = xmp.findtext(".//{*}source"), image.getexif()[ExifTags.Base.Artist]
    texts = ["".join(node.itertext()).strip() for node in xmp.iter("{*}description")]
    return texts, (pixels, fields, status.st_mtime_ns, status.st_uid, status.st_gid, status.st_mode)
