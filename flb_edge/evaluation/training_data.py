"""Reads captioned photos, and makes the evaluator's training examples from them."""

import random
from collections.abc import Mapping, Sequence
from pathlib import Path

from flb_edge.adapt.captions import sentences_of, tidy
from flb_edge.adapt.negatives import Negatives
from flb_edge.adapt.training import Example
from flb_edge.collection.walk import Photo, find_photos
from flb_edge.errors import InputError
from flb_edge.evaluation.records import by_id, read_records, read_text
from flb_edge.evaluation.scorers.labels import FILE_FIELDS, ID_FIELDS

_CAPTION_FIELDS = ("captions", "caption", "text")


class CaptionedPhotos:
    """Photos and their captions, by id."""

    def __init__(self, photos: Mapping[str, Path], captions: Mapping[str, Sequence[str]]) -> None:
        self._photos = photos
        self._sentences = {
            id: [s for text in texts for s in sentences_of(text)] for id, texts in captions.items()
        }

    @classmethod
    def listed(cls, labels: Path, folder: Path | None = None) -> "CaptionedPhotos":
        records = by_id(read_records(labels), *ID_FIELDS)
        photos = {id: record.photo(folder or labels.parent, *FILE_FIELDS) for id, record in records.items()}
        if missing := [photo for photo in photos.values() if not photo.is_file()]:
            raise InputError(f"the photo {missing[0]} is missing; --photos names the photos' folder")
        return cls(photos, {id: record.texts(*_CAPTION_FIELDS) for id, record in records.items()})

    @classmethod
    def in_folder(cls, folder: Path) -> "CaptionedPhotos":
        """Each line of a photo's sidecar is a caption."""
        photos, captions = {}, {}
        for found in find_photos([str(folder)], recursive=True):
            if not isinstance(found, Photo):
                raise InputError(": ".join(map(str, found)))
            photo = photos[found.name] = Path(found.path)
            sidecars = filter(Path.is_file, map(photo.with_suffix, (".txt", ".caption")))
            captions[found.name] = [line for file in sidecars for line in read_text(file).splitlines()]
        return cls(photos, captions)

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
        found = [
            Example(
                self._photos[id], tidy(r.text("true")), tidy(r.text("false")), str(r.fields.get("set", ""))
            )
            for r in read_records(path)
            if (id := r.id(*ID_FIELDS)) in self._photos
        ]
        if not found:
            raise InputError(f"no pair in {path} has the id of one of these photos")
        return found
