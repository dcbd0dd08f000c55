"""Our marks in a sidecar. A text is ours only while its digest is listed, so an edited one is the user's."""

import hashlib

from flb_edge.collection.packet import Packet

TEXTS, KEYWORDS, MODEL, VERSION = "flb:Digests", "flb:Keywords", "flb:Model", "flb:Version"


def digest(text: str) -> str:
    return hashlib.sha256(text.strip().encode()).hexdigest()[:16]


def is_ours(packet: Packet, text: str) -> bool:
    return digest(text) in " ".join(packet.texts(TEXTS)).split()


def is_version_1(packet: Packet) -> bool:
    return bool(packet.texts(TEXTS)) and not packet.texts(VERSION)


def set_version(packet: Packet) -> None:
    packet.set_text(VERSION, "2")
