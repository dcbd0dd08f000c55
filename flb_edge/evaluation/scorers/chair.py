"""CHAIR (Rohrbach et al., 2018): how often captions name objects that are not there."""

from collections.abc import Sequence
from pathlib import Path

from flb_edge.decoding.text.lengths import PAPER_PROMPT
from flb_edge.evaluation.benchmark import Benchmark, Item, Sources, Tally, Totals, Values, ratio
from flb_edge.evaluation.records import by_id, read_records
from flb_edge.evaluation.scorers.labels import ID_FIELDS, read_labels
from flb_edge.evaluation.scorers.word_list import WordList

CAPTION_FIELDS = ("caption", "response", "text", "answer")


class Chair(Benchmark):
    max_tokens = 160
    recall = "recall"
    titles = {
        "chair_s": "CHAIRs",
        "chair_i": "CHAIRi",
        "recall": "Recall",
        "words": "Words",
        "object_score": "Object score",
    }

    def __init__(self, sources: Sources) -> None:
        self.words = WordList(sources.synonyms)
        self.labels = read_labels(sources.labels, sources.photos, self.words)
        self.items = [Item(id, labelled.photo, (PAPER_PROMPT,)) for id, labelled in self.labels.items()]
        self.notes = (f"word list: {self.words.name}",)

    def tally(self, id: str, answers: Sequence[str]) -> Tally:
        truth = self.labels[id].truth
        named = [mention.name for mention in self.words.mentions(answers[0])]
        false = [name for name in named if name not in truth]
        return {
            "captions": 1,
            "false_captions": bool(false),
            "mentions": len(named),
            "false_mentions": len(false),
            "objects": len(truth),
            "objects_named": len(truth.intersection(named)),
            "words": len(answers[0].split()),
        }

    def metrics(self, totals: Totals) -> dict[str, Values]:
        chair_i = ratio(totals["false_mentions"], totals["mentions"])
        recall = ratio(totals["objects_named"], totals["objects"])
        return {
            "chair_s": ratio(totals["false_captions"], totals["captions"]),
            "chair_i": chair_i,
            "recall": recall,
            "words": ratio(totals["words"], totals["captions"], scale=1),
            "object_score": (100 - chair_i + recall) / 2,
        }

    def read_answers(self, path: Path) -> dict[str, list[str]]:
        return read_captions(path, self.items)


def read_captions(path: Path, items: Sequence[Item]) -> dict[str, list[str]]:
    """By id, or else by file name, which is how `caption --json` gives them."""
    ids = {item.id for item in items}
    named: dict[str, list[str]] = {}
    for item in items:
        named.setdefault(item.photo.name, []).append(item.id)
    captions: dict[str, list[str]] = {}
    for key, record in by_id(read_records(path), *ID_FIELDS).items():
        matches = [key] if key in ids else named.get(record.photo(Path(), *ID_FIELDS).name, [])
        if len(matches) != 1:
            raise record.error(f"{key} matches {len(matches)} labelled photos")
        if matches[0] in captions:
            raise record.error(f"{key} appears twice")
        captions[matches[0]] = [record.text(*CAPTION_FIELDS)]
    return captions
