"""Keywords, in each of the lists where programs look for them.

A program reads only the first list that it finds:
  darktable  lr:hierarchicalSubject, dc:subject
  Immich     digiKam:TagsList, lr:hierarchicalSubject; each from the photo if the sidecar lacks it
  digiKam    those of _TREES in their order, ACDSee's categories, dc:subject
"""

from collections.abc import Collection, Iterable
from contextlib import suppress

from lxml import etree

from flb_edge.collection.packet import Packet

Branch = tuple[str, ...]  # such as Places, Germany, Berlin

FLAT = "dc:subject"
_DIGIKAM, _LIGHTROOM = "digiKam:TagsList", "lr:hierarchicalSubject"
_TREES = {_DIGIKAM: "/", "MicrosoftPhoto:LastKeywordXMP": "/", _LIGHTROOM: "|", "mediapro:CatalogSets": "|"}


def known(packet: Packet) -> set[str]:
    """Every keyword in any list, without its letter case."""
    branches = [branch for tree in _TREES for branch in _branches(packet, tree)]
    return _words([*branches, *_categories(packet), tuple(packet.texts(FLAT))])


def add(sidecar: Packet, photo: Packet, words: Collection[str]) -> None:
    if words:
        for tree in (_LIGHTROOM, _DIGIKAM) if photo.texts(_DIGIKAM) else (_LIGHTROOM,):
            _start(sidecar, photo, tree)
        sidecar.extend(_LIGHTROOM, [] if sidecar.texts(_LIGHTROOM) else words)
        add_to_present_lists(sidecar, words)


def add_to_present_lists(packet: Packet, words: Collection[str]) -> None:
    flat = _words([tuple(packet.texts(FLAT))])
    packet.extend(FLAT, [word for word in words if word.casefold() not in flat])
    for tree in _TREES:
        if branches := _branches(packet, tree):
            _extend(packet, tree, _uncovered(words, branches))


def discard(packet: Packet, words: Collection[str]) -> None:
    for name in (FLAT, *_TREES):
        packet.discard(name, words)


def prune(packet: Packet, words: Collection[str]) -> None:
    """Takes out the words, and the branches that end in one."""
    packet.discard(FLAT, words)
    for tree, separator in _TREES.items():
        packet.discard(tree, [text for text in packet.texts(tree) if text.split(separator)[-1] in words])


def merge(sidecar: Packet, photo: Packet) -> None:
    """Gives the sidecar the photo's lists, so that neither one's keywords hide the other's."""
    for tree in _TREES:
        if branches := _branches(photo, tree):
            _start(sidecar, photo, tree)
            _extend(sidecar, tree, branches)
    sidecar.extend(FLAT, photo.texts(FLAT))


def _start(sidecar: Packet, photo: Packet, tree: str) -> None:
    """A new list hides others, so it begins with what they hold."""
    if not sidecar.texts(tree):
        own = next(filter(None, (_branches(sidecar, other) for other in _TREES)), _categories(sidecar))
        branches = _branches(photo, tree) + own
        _extend(sidecar, tree, branches + _uncovered(sidecar.texts(FLAT), branches))


def _extend(packet: Packet, tree: str, branches: Iterable[Branch]) -> None:
    packet.extend(tree, list(map(_TREES[tree].join, branches)), "rdf:Seq" if tree == _DIGIKAM else "rdf:Bag")


def _branches(packet: Packet, tree: str) -> list[Branch]:
    return [tuple(text.split(_TREES[tree])) for text in packet.texts(tree)]


def _categories(packet: Packet) -> list[Branch]:
    """ACDSee's tree is an XML document inside a text."""
    text, parser = "".join(packet.texts("acdsee:categories")), etree.XMLParser(resolve_entities=False)
    with suppress(etree.XMLSyntaxError):
        assigned = etree.fromstring(text.encode(), parser).iterfind(".//Category[@Assigned='1']")
        lines = ([leaf, *leaf.iterancestors("Category")] for leaf in assigned)
        return [tuple((node.text or "").strip() for node in reversed(line)) for line in lines]
    return []


def _uncovered(words: Iterable[str], branches: Iterable[Branch]) -> list[Branch]:
    covered = _words(branches)
    return [(word,) for word in words if word.casefold() not in covered]


def _words(branches: Iterable[Branch]) -> set[str]:
    return {word.casefold() for branch in branches for word in branch}
