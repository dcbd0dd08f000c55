"""What is really in each photo, from COCO's annotation files or from a user's JSON Lines."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flb_edge.evaluation.records import Record, by_id, read_records
from flb_edge.evaluation.scorers.word_list import WordList

FILE_FIELDS = ("file_name", "file", "filename", "image")
ID_FIELDS = ("image_id", "id", *FILE_FIELDS)


@dataclass
class Labelled:
    photo: Path
    truth: set[str] = field(default_factory=set)


def read_labels(paths: Sequence[Path], photos: Path | None, words: WordList) -> dict[str, Labelled]:
    """Several files add up, as COCO's instances and captions do."""
    labelled: dict[str, Labelled] = {}
    for path in paths:
        records, folder = read_records(path), photos or path.parent
        is_coco = records[0].has("images") and records[0].has("annotations")
        for id, record in by_id(records[0].records("images") if is_coco else records, *ID_FIELDS).items():
            photo = record.photo(folder, *FILE_FIELDS) if record.has(*FILE_FIELDS) else folder / id
            labelled.setdefault(id, Labelled(photo)).truth |= set() if is_coco else _truth(record, words)
        if is_coco:
            _add_coco_annotations(records[0], labelled, words)
    return labelled


def _truth(record: Record, words: WordList) -> set[str]:
    labels = record.texts("truth", "objects", "labels", separators=",;")
    truth = {_known(label, record, words) for label in labels}
    if record.has("captions") and not record.has("truth"):
        truth |= {mention.name for caption in record.texts("captions") for mention in words.mentions(caption)}
    return truth


def _add_coco_annotations(coco: Record, labelled: dict[str, Labelled], words: WordList) -> None:
    categories = coco.records("categories") if coco.has("categories") else []
    names = {category.id("id"): _known(category.text("name"), category, words) for category in categories}
    for annotation in coco.records("annotations"):
        if (photo := labelled.get(annotation.id("image_id"))) is None:
            raise annotation.error("its image_id is not among the images")
        if annotation.has("caption"):
            photo.truth |= {mention.name for mention in words.mentions(annotation.text("caption"))}
        elif (name := names.get(annotation.id("category_id"))) is None:
            raise annotation.error("its category_id is not among the categories")
        else:
            photo.truth.add(name)


def _known(label: str, record: Record, words: WordList) -> str:
    if name := words.class_of(label):
        return name
    raise record.error(f"the label {label!r} is not in the word list ({words.name}); add it with --synonyms")
