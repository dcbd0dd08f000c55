"""An XMP document, edited in place so that every node that is not ours stays as it was."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from copy import deepcopy

from lxml import etree

from flb_edge.errors import InputError

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "MicrosoftPhoto": "http://ns.microsoft.com/photo/1.0/",
    "mediapro": "http://ns.iview-multimedia.com/mediapro/1.0/",
    "acdsee": "http://ns.acdsee.com/iptc/1.0/",
    "darktable": "http://darktable.sf.net/",
    "flb": "urn:flb-edge:xmp:1/",
}
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_EMPTY = f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}">
 </rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>""".encode()
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def _tag(name: str) -> str:
    prefix, _, local = name.partition(":")
    return f"{{{NAMESPACES[prefix]}}}{local}"


def _spellings(tag: str) -> tuple[str, str]:
    """Programs differ on whether Microsoft's namespace ends in a slash."""
    return tag, tag.replace("/}", "}") if "/}" in tag else tag.replace("}", "/}")


def _spaced(element: etree._Element, container: etree._Element) -> etree._Element:
    """In a RAW file's `IMG_1.xmp`, darktable finds a list only after white space, and so its items."""
    element.text, container.text = element.text or "\n   ", container.text or "\n    "
    return container


def storable(text: str) -> str:
    return _NOT_IN_XML.sub("", text)


class Packet:
    def __init__(self, data: bytes | None, *, salvage: bool = False) -> None:
        parser = etree.XMLParser(resolve_entities=False, no_network=True, recover=salvage)
        try:
            root = etree.fromstring(data if data and data.strip() else _EMPTY, parser)
        except etree.XMLSyntaxError as error:
            raise InputError(f"it is not well-formed XML ({error.msg})") from error
        rdf = None if root is None else next(root.iter(_tag("rdf:RDF")), None)
        if rdf is None or root.getroottree().docinfo.doctype:
            raise InputError("it is not XMP")
        self._tree, self._rdf = root.getroottree(), rdf

    @property
    def is_empty(self) -> bool:
        return next(self._properties(), None) is None

    def was_added_to_another_programs_file(self, name: str) -> bool:
        """Other programs sign the root, and when they save they move every namespace up from its property."""
        is_signed = "{adobe:ns:meta/}xmptk" in self._tree.getroot().attrib
        uri = NAMESPACES[name.partition(":")[0]]
        declared_above = (uri in node.nsmap.values() for node in self._rdf.iterchildren("*"))
        return is_signed and not any(declared_above)

    def texts(self, name: str) -> list[str]:
        """A property's values that are not blank, whichever of RDF's forms holds them."""
        tags = _spellings(_tag(name))
        values = [description.get(tag, "") for description in self._rdf.iterchildren("*") for tag in tags]
        for element in self._elements(name):
            values += ["".join(item.itertext()) for item in list(element.iter(_tag("rdf:li"))) or [element]]
        return [value.strip() for value in values if value.strip()]

    def set_text(self, name: str, text: str) -> None:
        self._fresh(name).text = storable(text)

    def set_default_language(self, name: str, text: str) -> None:
        """Translations stay. Only copies of the old default go with it."""
        alternatives = self._container(name, "rdf:Alt")
        old = [item.text for item in alternatives if item.get(_LANGUAGE, "x-default") == "x-default"]
        for item in list(alternatives.iterchildren("*")):
            if item.text in old or not (item.text or "").strip():
                alternatives.remove(item)
        item = etree.SubElement(alternatives, _tag("rdf:li"), {_LANGUAGE: "x-default"})
        item.text = storable(text)
        alternatives.insert(0, item)

    def extend(self, name: str, texts: Collection[str], kind: str = "rdf:Bag") -> None:
        """Adds those that the list lacks."""
        known = self.texts(name)
        for text in dict.fromkeys(storable(text).strip() for text in texts):
            if text and text not in known:
                etree.SubElement(self._container(name, kind), _tag("rdf:li")).text = text

    def discard(self, name: str, texts: Collection[str]) -> None:
        """Takes them out of a list."""
        if any(text in texts for text in self.texts(name)):
            items = self._container(name, "rdf:Bag")
            for item in list(items.iterchildren("*")):
                if (item.text or "").strip() in texts:
                    items.remove(item)
            if not len(items):
                self.remove(name)

    def remove(self, name: str) -> None:
        for description in self._rdf.iterchildren("*"):
            for tag in _spellings(_tag(name)):
                description.attrib.pop(tag, "")
                for element in description.findall(tag):
                    description.remove(element)

    def names_in(self, prefix: str) -> list[str]:
        start, tags = _tag(f"{prefix}:"), (str(element.tag) for element in self._properties())
        return [f"{prefix}:{tag.removeprefix(start)}" for tag in tags if tag.startswith(start)]

    def fill_from(self, other: "Packet") -> None:
        """Copies each property that this one lacks."""
        present = {tag for element in self._properties() for tag in _spellings(str(element.tag))}
        for element in other._properties():
            with suppress(etree.XMLSyntaxError):  # a salvaged one can use a prefix that nothing declares
                if element.tag not in present:
                    copy = etree.fromstring(etree.tostring(deepcopy(element), with_tail=False))
                    copy.tail = "\n  "
                    self._description().append(copy)
                    present.update(_spellings(str(element.tag)))

    def to_bytes(self) -> bytes:
        for node in self._tree.getroot().itersiblings(preceding=True):  # this mark declares the encoding
            node.text = re.sub(r"""^begin=(["']).*?\1""", 'begin="\ufeff"', node.text or "")
        return etree.tostring(self._tree, encoding="utf-8", xml_declaration=False) + b"\n"

    def _properties(self) -> Iterator[etree._Element]:
        """Each as an element, also if it is written as an attribute."""
        for description in self._rdf.iterchildren("*"):
            prefixes = {uri: prefix for prefix, uri in description.nsmap.items() if uri != NAMESPACES["rdf"]}
            for tag, text in description.items():
                if (uri := tag[1:].partition("}")[0]) in prefixes:
                    element = etree.Element(tag, nsmap={prefixes[uri]: uri})
                    element.text = text
                    yield element
            yield from description.iterchildren("*")

    def _elements(self, name: str) -> Iterator[etree._Element]:
        for description in self._rdf.iterchildren("*"):
            yield from description.iterchildren(*_spellings(_tag(name)))

    def _container(self, name: str, kind: str) -> etree._Element:
        for element in self._elements(name):
            for container in element.iterchildren(*map(_tag, ("rdf:Alt", "rdf:Bag", "rdf:Seq"))):
                return _spaced(element, container)
        plain = self.texts(name)  # some programs write a bare value where a list belongs
        element = self._fresh(name)
        container = _spaced(element, etree.SubElement(element, _tag(kind)))
        for text in plain:
            etree.SubElement(container, _tag("rdf:li")).text = text
        return container

    def _description(self) -> etree._Element:
        description = self._rdf.find(_tag("rdf:Description"))
        if description is None:
            description = etree.SubElement(self._rdf, _tag("rdf:Description"), {_tag("rdf:about"): ""})
        return description

    def _fresh(self, name: str) -> etree._Element:
        self.remove(name)
        prefix = name.partition(":")[0]
        element = etree.SubElement(self._description(), _tag(name), nsmap={prefix: NAMESPACES[prefix]})
        element.tail = "\n  "
        return element
