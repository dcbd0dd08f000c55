"""Accuracy and detail, from 1 to 10, by a judge that sees the photo."""

from collections.abc import Sequence
from pathlib import Path

from flb_edge.decoding.text.lengths import PAPER_PROMPT
from flb_edge.evaluation.benchmark import Benchmark, Item, Sources, Tally, Totals, Values, ratio
from flb_edge.evaluation.records import by_id, read_records
from flb_edge.evaluation.scorers.chair import read_captions
from flb_edge.evaluation.scorers.labels import FILE_FIELDS, ID_FIELDS

_TASK = """Compare the description with the attached photo, and give it two whole marks from 1 to 10.
Accuracy falls with every object, count, colour or position that the photo does not bear out.
Detail rises with every true and useful particular; a false one earns nothing.
Explain briefly, then end with two lines: "Accuracy: N" and "Detail: N"."""


class Quality(Benchmark):
    max_tokens = 160
    titles = {"accuracy": "Accuracy", "detail": "Detail", "words": "Words"}

    def __init__(self, sources: Sources) -> None:
        self._judge = sources.required_judge()
        records = read_records(sources.labels[0])
        records = records[0].records("images") if records[0].has("images") else records
        folder = sources.photos or sources.labels[0].parent
        self._photos = {id: r.photo(folder, *FILE_FIELDS) for id, r in by_id(records, *ID_FIELDS).items()}
        self.items = [Item(id, photo, (PAPER_PROMPT,)) for id, photo in self._photos.items()]
        self.notes = (f"judge: {self._judge.model}",)

    def tally(self, id: str, answers: Sequence[str]) -> Tally:
        form = {"Accuracy:": "10|[1-9]", "Detail:": "10|[1-9]"}
        accuracy, detail = self._judge.rule(_TASK, {"description": answers[0]}, form, self._photos[id])
        return {
            "captions": 1,
            "accuracy": int(accuracy),
            "detail": int(detail),
            "words": len(answers[0].split()),
        }

    def metrics(self, totals: Totals) -> dict[str, Values]:
        return {name: ratio(totals[name], totals["captions"], scale=1) for name in self.titles}

    def read_answers(self, path: Path) -> dict[str, list[str]]:
        return read_captions(path, self.items)
