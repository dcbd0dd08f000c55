"""Our marks in a sidecar. A text is ours only while its digest is listed, so an edited one is the user's."""

import hashlib

from flb_edge.collection.packet import Packet

TEXTS, KEYWORDS, MODEL = "flb:Digests", "flb:Keywords", "flb:CaptionModel"
# ExifTool goes by the name alone, so Immich took this for the camera's model.
MODEL_IN_VERSION_1 = "flb:Model"


def digest(text: str) -> str:
    return hashlib.sha256(text.strip().encode()).hexdigest()[:16]


def is_ours(packet: Packet, text: str) -> bool:
    return digest(text) in " ".join(packet.texts(TEXTS)).split()


def is_version_1(packet: Packet) -> bool:
    return bool(packet.texts(MODEL_IN_VERSION_1))


def model(packet: Packet) -> str:
    return "".join(packet.texts(MODEL_IN_VERSION_1) or packet.texts(MODEL))


def set_model(packet: Packet, name: str) -> None:
    packet.remove(MODEL_IN_VERSION_1)
    packet.set_text(MODEL, name)
