"""Where and how a folder's captions are written."""

from dataclasses import dataclass, replace
from typing import Literal

from flb_edge.errors import UsageError
from flb_edge.options import CaptionOptions

Sidecar = Literal["txt", "caption", "xmp", "jsonl", "embedded"]


@dataclass(frozen=True)
class WriteOptions:
    write: Sidecar | None = None
    out_dir: str | None = None
    overwrite: bool = False
    redo: bool = False
    alt_text: bool = False
    prefix: str = ""
    suffix: str = ""

    def __post_init__(self) -> None:
        if (self.redo or self.alt_text) and self.write not in ("xmp", "embedded"):
            raise UsageError("--redo and --alt-text need --write xmp or embedded")
        if self.out_dir and self.write == "embedded":
            raise UsageError("--write embedded changes the photos themselves, so it takes no --out-dir")
        if (self.out_dir or self.overwrite) and self.write is None:
            raise UsageError("--out-dir and --overwrite need --write")

    def around(self, text: str) -> str:
        suffix = self.suffix.strip()
        return f"{self.prefix.strip()} {text}{'' if suffix.startswith((',', ';')) else ' '}{suffix}".strip()

    def leaving_room(self, options: CaptionOptions) -> CaptionOptions:
        """A character limit holds for the caption with its prefix and suffix."""
        if options.max_chars is None:
            return options
        return replace(options, max_chars=options.max_chars - len(self.around("x")) + 1)
