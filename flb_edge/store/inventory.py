"""The catalogue and the stored models, side by side."""

from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import unquote

from flb_edge.errors import FLBError
from flb_edge.store import storage
from flb_edge.store.catalogue import catalogue


@dataclass(frozen=True)
class Item:
    name: str
    size_mb: int = 0
    licence: str | None = None
    tested: bool = False
    state: Literal["yes", "no", "damaged"] = "no"
    revision: str | None = None


def inventory() -> list[Item]:
    items = {
        name: Item(name, entry.size_mb, entry.licence, entry.tested) for name, entry in catalogue().items()
    }
    for folder in storage.stored_folders():
        name = unquote(folder.name)
        item = items.get(name, Item(name))
        try:
            size, revision = storage.open_folder(folder).size, storage.read_manifest(folder).revision
            items[name] = replace(item, state="yes", size_mb=round(size / 1e6), revision=revision)
        except FLBError:
            items[name] = replace(item, state="damaged")
    return list(items.values())
