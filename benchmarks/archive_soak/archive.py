"""An archive with people's captions in it, and a check that does not use the product's own readers."""

import json
import os
import random
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from lxml import etree
from PIL import Image

from flb_edge.store.atomic import locked

KINDS = ("txt", "jsonl", "xmp")
PHOTOS = 36
_VERSION_1 = Path(__file__).parents[2] / "tests/collection/version_1/no_keywords.xmp"
XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/">{}</rdf:Description>
</rdf:RDF></x:xmpmeta>"""


class Archive:
    def __init__(self, root: Path, chance: random.Random) -> None:
        self.root, self.chance = root, chance
        self.names = [f"{'sub/' * (number % 3 == 0)}{number} é.jpg" for number in range(PHOTOS)]
        self.theirs: dict[tuple[str, str], str] = {}  # captions, by kind and photo
        self.ours: dict[tuple[str, str], str] = {}  # as first seen
        self.fields: defaultdict[Path, list[bytes]] = defaultdict(list)  # what each file must go on holding
        self.edits = 0
        self._faults: set[tuple[str, str]] = set()
        (root / "sub").mkdir(parents=True)
        rows = [self._add(name) for name in self.names]
        (root / "metadata.jsonl").write_text("\r\n".join(filter(None, rows)), encoding="utf-8", newline="")
        for path in filter(Path.is_file, root.rglob("*")):
            path.chmod(0o640)
            if os.geteuid() == 0:
                os.chown(path, 1000, 1000)
        self._access = {path: _access(path) for path in root.rglob("*")}

    @property
    def faults(self) -> list[str]:
        return [fault for fault, _ in self._faults]

    def edit(self, kind: str) -> None:
        """Saved while captions are being made, but not in the instant in which a writer renames its file."""
        name, text = self.chance.choice(self.names), f"edit {self.edits}"
        path = self._sidecar(kind, name)
        with locked(path.parent):
            old = path.read_bytes() if path.exists() else b""
            if kind == "txt":
                self.theirs[kind, name], self.fields[path], new = text, [], text.encode()
                self.ours.pop((kind, name), None)
            elif kind == "jsonl":
                new = json.dumps({"file_name": f"{text}.jpg", "text": text}).encode() + b"\n" + old
            else:
                field = f'<my:e{self.edits} xmlns:my="urn:mine/">{text}</my:e{self.edits}></rdf:Description>'
                new = old.replace(b"</rdf:Description>", field.encode(), 1)
            if text.encode() in new:
                # A metadata.jsonl that is empty for a moment can end a run, so it is saved over.
                with path.open("r+b" if kind == "jsonl" else "wb") as file:
                    file.write(new)
                self.fields[path].append(text.encode())
                self.edits += 1

    def check(self, kind: str, is_finished: bool) -> None:
        captions = self._captions(kind, is_finished)
        for name in self.names:
            texts, key = captions[name], (kind, name)
            if texts and key not in self.theirs:
                self.ours.setdefault(key, texts[0])
            expected = self.theirs.get(key) or self.ours.get(key)
            if (expected or is_finished) and texts != [expected]:
                self._faults.add((f"{kind}: a caption is missing, doubled or replaced", name))
        for path in {self._sidecar(kind, name) for name in self.names}:
            if is_finished and not (path.exists() and all(f in path.read_bytes() for f in self.fields[path])):
                self._faults.add((f"{kind}: somebody's field is missing", str(path)))
        for path, access in self._access.items() if is_finished else ():
            if _access(path) != access:
                self._faults.add(("a file changed its owner or mode, or a photo its content", str(path)))

    def _add(self, name: str) -> str:
        """A photo and its sidecars. Gives its row, if it has one."""
        draw, own = self.chance.randrange, f"<dc:source>inside {name}</dc:source>"
        Image.frombytes("L", (16, 16), self.chance.randbytes(256)).save(
            self.root / name, xmp=XMP.format(own).encode()
        )
        text, txt, xmp = f"Grandma's {name}", self._sidecar("txt", name), self._sidecar("xmp", name)
        if (style := draw(4)) < 2:
            txt.write_bytes(f"{text * style}\r\n".encode(self.chance.choice(["cp1252", "utf-8-sig"])))
            if style:
                self.theirs["txt", name], self.fields[txt] = (
                    txt.read_text("latin-1").strip(),
                    [txt.read_bytes()],
                )
        self.fields[xmp] = [f"inside {name}".encode()]
        if (style := draw(5)) < 3:
            described = f"<dc:description>{text}</dc:description>" * (style == 0)
            xmp.write_bytes(XMP.format(f"<dc:title>title of {name}</dc:title>{described}").encode())
            self.fields[xmp] = [f"title of {name}".encode()]
            self.theirs |= {("xmp", name): text} if described else {}
        elif style == 3:
            xmp.write_bytes(_VERSION_1.read_bytes())
            self.theirs["xmp", name] = "A dog sits by a shop."
        if (style := 0 if name == self.names[0] else draw(4)) > 1:
            return ""
        fields = f'"file_name":"{name}", "stars": 1.50'
        self.fields[self._sidecar("jsonl", name)].append(fields.encode())
        if style:
            return f"{{{fields}}}"
        self.theirs["jsonl", name] = text
        return f'{{"text": "{text}", {fields}}}'

    def _sidecar(self, kind: str, name: str) -> Path:
        names = {"txt": name.replace(".jpg", ".txt"), "jsonl": "metadata.jsonl", "xmp": f"{name}.xmp"}
        return self.root / names[kind]

    def _captions(self, kind: str, is_finished: bool) -> defaultdict[str, list[str]]:
        found = defaultdict[str, list[str]](list)
        if kind == "jsonl":
            for path in self.root.rglob("metadata.jsonl"):
                lines = path.read_bytes().splitlines()
                for line in lines:
                    try:
                        row = json.loads(line)
                    except ValueError:
                        if is_finished or line != lines[-1]:  # which may be being written
                            self._faults.add(("jsonl: a row is broken", str(line)))
                        continue
                    name = (path.parent / row["file_name"]).relative_to(self.root).as_posix()
                    found[name] += [row.get("text", "")] if is_finished or row.get("text") else []
            return found
        for name in self.names:
            with suppress(FileNotFoundError, etree.XMLSyntaxError):
                data = self._sidecar(kind, name).read_bytes()
                if kind == "xmp":
                    nodes = etree.fromstring(data).iter("{*}description")
                    found[name] = ["".join(node.itertext()).strip() for node in nodes]
                elif data.strip(b"\r\n\xef\xbb\xbf"):
                    found[name] = [data.decode("latin-1").strip()]
        return found


def _access(path: Path) -> tuple[int, int, int, bytes]:
    status = path.stat()
    return status.st_uid, status.st_gid, status.st_mode, path.read_bytes() if path.suffix == ".jpg" else b""
