"""What the ways of storing a caption have in common, and the simplest of them: a line of text."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Literal

from flb_edge.collection.walk import Photo
from flb_edge.collection.write_options import WriteOptions
from flb_edge.results import Caption
from flb_edge.store.atomic import read_if_there, update

Need = Literal["caption", "repair"]


class Sidecars(ABC):
    def __init__(self, options: WriteOptions, model: str) -> None:
        self.options = options
        self.model = model

    @abstractmethod
    def target(self, photo: Photo) -> str:
        """The file that this photo's caption goes to."""

    @abstractmethod
    def need(self, photo: Photo) -> Need | None: ...

    @abstractmethod
    def write(self, photo: Photo, caption: Caption) -> bool:
        """False if somebody gave the photo a caption while ours was being made."""

    def repair(self, photo: Photo) -> bool:
        """Mends what an earlier release wrote. False if nothing is left to mend."""
        return False

    def close(self) -> None:  # noqa: B027
        """Ends any program that was started."""

    def claim(self, photo: Photo) -> str:
        """Two photos with one claim would overwrite each other's caption."""
        return self.target(photo)

    def line(self, caption: Caption) -> str:
        return " ".join(self.options.around(caption.text).split())

    def output(self, photo: Photo) -> str:
        """Where the photo would be if it lay beside its sidecar."""
        return os.path.join(self.options.out_dir or photo.root, photo.name)  # noqa: PTH118


class TextSidecars(Sidecars):
    def target(self, photo: Photo) -> str:
        return self._beside(self.output(photo))

    def need(self, photo: Photo) -> Need | None:
        places = {self.target(photo), self._beside(photo.path)}
        return "caption" if self.options.overwrite or not any(map(_holds_text, places)) else None

    def write(self, photo: Photo, caption: Caption) -> bool:
        line = f"{self.line(caption)}\n".encode(errors="replace")
        return update(Path(self.target(photo)), lambda _: line if self.need(photo) else None)

    def _beside(self, photo: str) -> str:
        return f"{os.path.splitext(photo)[0]}.{self.options.write}"  # noqa: PTH122


def _holds_text(path: str) -> bool:
    """Editors leave a byte-order mark or a line break in a file that has been emptied."""
    return bool((read_if_there(path) or b"").strip(b" \t\r\n\0\xef\xbb\xbf\xff\xfe"))
