"""An XMP document, edited in place so that every node that is not ours stays as it was."""

import re
from collections.abc import Iterator

from lxml import etree

from flb_edge.errors import InputError

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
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


def storable(text: str) -> str:
    return _NOT_IN_XML.sub("", text)


class Packet:
    def __init__(self, data: bytes | None) -> None:
        parser = etree.XMLParser(resolve_entities=False, no_network=True)
        try:
            self._tree = etree.fromstring(data if data and data.strip() else _EMPTY, parser).getroottree()
        except etree.XMLSyntaxError as error:
            raise InputError(f"it is not well-formed XML ({error.msg})") from error
        rdf = next(self._tree.iter(_tag("rdf:RDF")), None)
        if rdf is None or self._tree.docinfo.doctype:
            raise InputError("it is not XMP")
        self._rdf = rdf

    def texts(self, name: str) -> list[str]:
        """A property's values that are not blank, whichever of RDF's forms holds them."""
        values = [description.get(_tag(name), "") for description in self._rdf.iterchildren("*")]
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

    def change_bag(self, name: str, remove: list[str], add: list[str]) -> None:
        bag = self._container(name, "rdf:Bag")
        for item in list(bag.iterchildren("*")):
            if item.text in remove:
                bag.remove(item)
        for text in add:
            etree.SubElement(bag, _tag("rdf:li")).text = storable(text)
        if not len(bag):
            self._remove(name)

    def to_bytes(self) -> bytes:
        for node in self._tree.getroot().itersiblings(preceding=True):  # this mark declares the encoding
            node.text = re.sub(r"""^begin=(["']).*?\1""", 'begin="\ufeff"', node.text or "")
        return etree.tostring(self._tree, encoding="utf-8", xml_declaration=False) + b"\n"

    def _elements(self, name: str) -> Iterator[etree._Element]:
        return self._rdf.iterfind(f"*/{_tag(name)}")

    def _container(self, name: str, kind: str) -> etree._Element:
        for element in self._elements(name):
            for container in element.iterchildren(*map(_tag, ("rdf:Alt", "rdf:Bag", "rdf:Seq"))):
                return container
        plain = self.texts(name)  # some programs write a bare value where a list belongs
        container = etree.SubElement(self._fresh(name), _tag(kind))
        for text in plain:
            etree.SubElement(container, _tag("rdf:li")).text = text
        return container

    def _remove(self, name: str) -> None:
        for description in self._rdf.iterchildren("*"):
            description.attrib.pop(_tag(name), "")
            for element in description.findall(_tag(name)):
                description.remove(element)

    def _fresh(self, name: str) -> etree._Element:
        self._remove(name)
        description = self._rdf.find(_tag("rdf:Description"))
        if description is None:
            description = etree.SubElement(self._rdf, _tag("rdf:Description"), {_tag("rdf:about"): ""})
        prefix = name.partition(":")[0]
        element = etree.SubElement(description, _tag(name), nsmap={prefix: NAMESPACES[prefix]})
        element.tail = "\n  "
        return element
