"""What the evaluator learns from: a photo, a true caption and a false one."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flb_edge.adapt.captions import sentences_of, tidy
from flb_edge.adapt.negatives import Negatives
from flb_edge.errors import InputError
from flb_edge.evaluation.records import Record, by_id, read_records
from flb_edge.evaluation.scorers.labels import FILE_FIELDS, ID_FIELDS

_CAPTION_FIELDS = ("captions", "caption", "text")


@dataclass(frozen=True)
class Example:
    photo: Path
    true: str
    false: str
    source: str  # the kind of change, or the set that the pair is from

    def within(self, pieces: Callable[[str], list[str]]) -> "Example":
        """Of captions too long for the encoder, the first pieces that differ."""
        both = zip(pieces(self.true), pieces(self.false), strict=False)
        true, false = max(both, key=lambda pair: pair[0] != pair[1])
        return replace(self, true=true, false=false)


class CaptionedPhotos:
    def __init__(self, labels: Path, folder: Path | None = None) -> None:
        records = by_id(read_records(labels), *ID_FIELDS)
        self._photos = {id: r.photo(folder or labels.parent, *FILE_FIELDS) for id, r in records.items()}
        self._sentences = {id: _sentences(record) for id, record in records.items()}
        if missing := [photo for photo in self._photos.values() if not photo.is_file()]:
            raise InputError(f"the photo {missing[0]} is missing; --photos names the photos' folder")

    def generated(self, per_photo: int) -> list[Example]:
        """Up to so many negatives a photo, of as many kinds as its captions allow."""
        negatives = Negatives(sentence for sentences in self._sentences.values() for sentence in sentences)
        examples = []
        for id, sentences in self._sentences.items():
            made = [(true, negatives.of(true, sentences)) for true in sentences]
            random.Random(id).shuffle(made)
            made.sort(key=lambda pair: -len(pair[1]))
            own = [
                Example(self._photos[id], true, false, kind)
                for true, by in made
                for kind, false in by.items()
            ]
            examples += own[:per_photo]
        return examples

    def pairs(self, path: Path) -> list[Example]:
        """Those of a file's ready-made pairs that are about these photos."""
        return [
            Example(
                self._photos[id], tidy(r.text("true")), tidy(r.text("false")), str(r.fields.get("set", ""))
            )
            for r in read_records(path)
            if (id := r.id(*ID_FIELDS)) in self._photos
        ]


def _sentences(record: Record) -> Sequence[str]:
    captions = record.texts(*_CAPTION_FIELDS)
    return [sentence for caption in captions for sentence in sentences_of(caption)]
