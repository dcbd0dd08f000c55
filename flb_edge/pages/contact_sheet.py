"""A run's captions beside their thumbnails, least sure first."""

import heapq
import secrets
from collections.abc import Sequence
from contextlib import suppress

from flb_edge.errors import InputError
from flb_edge.media.images import load_image
from flb_edge.pages import data_url, render
from flb_edge.results import Caption

LIMIT = 20_000  # entries, which bounds our memory and the browser's
_SIDE, _QUALITY = 192, 60
Entry = dict[str, object]


class ContactSheet:
    def __init__(self) -> None:
        self.captions = self._failed = 0
        self._failures: list[Entry] = []
        self._kept: list[tuple[float, int, Entry]] = []  # a heap, with the surest on top

    def add(self, files: Sequence[str], caption: Caption) -> None:
        """The files are those of one shot."""
        self.captions += 1
        sureness = min((found.confidence for found in caption.objects), default=-1.0)
        entry: Entry = {
            "files": list(files),
            "text": caption.text,
            "keywords": [(found.name, round(found.confidence, 2)) for found in caption.objects],
        }
        keep = heapq.heappush if len(self._kept) < LIMIT else heapq.heappushpop
        item = (-sureness, -self.captions, entry)
        if keep(self._kept, item) is not item:
            with suppress(InputError):  # it may have been moved meanwhile
                entry["thumbnail"] = data_url(load_image(files[0], max_side=_SIDE), _QUALITY)

    def add_failure(self, file: str, cause: str) -> None:
        self._failed += 1
        if len(self._failures) < LIMIT:
            self._failures.append({"files": [file], "text": cause, "keywords": [], "failed": True})

    def render(self) -> str:
        entries = [entry for *_, entry in sorted(self._kept, reverse=True)]
        return render(
            "contact_sheet.html",
            entries=entries + self._failures,
            captions=self.captions,
            kept=len(entries),
            failed=self._failed,
            nonce=secrets.token_hex(16),
        )
