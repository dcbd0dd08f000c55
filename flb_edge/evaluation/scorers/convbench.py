"""ConvBench (Liu et al., 2024): three-turn dialogues, in which a judge picks the model or a person."""

import random
from collections.abc import Sequence
from pathlib import Path

from flb_edge.errors import FLBError, InputError
from flb_edge.evaluation.benchmark import Benchmark, Item, Sources, Tally, Totals, Values, ratio
from flb_edge.evaluation.records import Record, by_id, read_records, read_text

try:
    import openpyxl
    import yaml
except ImportError as missing:
    raise FLBError("ConvBench needs the eval extra: install flb-edge[eval]") from missing

_TURNS = ("first", "second", "third")
_TASK = """Two assistants, A and B, held the same three-turn conversation about a photo that you cannot see.
You have a description of the photo. Decide which did better {scope}. Being true to the photo counts most,
then doing what was asked. Neither length nor order counts.
Explain briefly, then end with the line "Winner: A" or "Winner: B"."""
_SCOPES = {
    "first": "in the first turn, which tests perception",
    "second": "in the second turn, which tests reasoning",
    "third": "in the third turn, which tests creative writing against the listed demands",
    "overall": "over the whole conversation",
}


class ConvBench(Benchmark):
    max_tokens = 512
    titles = {"first": "Turn 1", "second": "Turn 2", "third": "Turn 3", "overall": "Overall"}

    def __init__(self, sources: Sources) -> None:
        self._judge = sources.required_judge()
        self._rows = _read_sheet(sources.labels[0])
        folder = sources.photos or sources.labels[0].parent / "visit_bench_images"
        self.items = [
            Item(id, row.photo(folder, "image_id"), _questions(row), True) for id, row in self._rows.items()
        ]
        self.notes = (f"judge: {self._judge.model}", "share of wins against the person's answers")

    def tally(self, id: str, answers: Sequence[str]) -> Tally:
        row = self._rows[id]
        ours, theirs = random.Random(id).sample("AB", 2)  # the same for every arm, so that they pair
        sides = {ours: list(answers), theirs: [row.text(f"{turn}_turn_answer") for turn in _TURNS]}
        material: dict[str, object] = {
            "photo": row.text("instruction-conditioned-caption"),
            "questions": _questions(row),
            "demands on the third answer": row.text("third_turn_demands"),
            **{f"{side}'s answers": sides[side] for side in "AB"},
        }
        winners = {
            n: self._judge.rule(_TASK.format(scope=s), material, {"Winner:": "[AB]"})
            for n, s in _SCOPES.items()
        }
        return {"dialogues": 1} | {name: winner[0].upper() == ours for name, winner in winners.items()}

    def metrics(self, totals: Totals) -> dict[str, Values]:
        return {name: ratio(totals[name], totals["dialogues"]) for name in _SCOPES}

    def read_answers(self, path: Path) -> dict[str, list[str]]:
        """A folder of N.yaml files, where N counts the sheet's rows from 1, or JSON Lines with an id."""
        if path.is_dir():
            records = {file.stem: _read_yaml(file) for file in sorted(path.glob("[0-9]*.yaml"))}
        else:
            records = by_id(read_records(path), "id")
        return {id: [record.text(f"{turn}_turn_answer") for turn in _TURNS] for id, record in records.items()}


def _questions(row: Record) -> tuple[str, ...]:
    return tuple(row.text(f"the_{turn}_turn_instruction") for turn in _TURNS)


def _read_sheet(path: Path) -> dict[str, Record]:
    try:
        header, *rows = openpyxl.load_workbook(path, data_only=True).worksheets[0].values
    except Exception as error:  # openpyxl passes on whatever zipfile and the XML parser raise
        raise InputError(f"cannot read {path} as a workbook: {error}") from error
    return {
        str(number): Record(dict(zip(header, row, strict=True)), f"{path}, row {number + 1}")
        for number, row in enumerate(rows, 1)
        if any(row)
    }


def _read_yaml(path: Path) -> Record:
    try:
        return Record(yaml.load(read_text(path), yaml.BaseLoader), str(path))  # so that "No" stays text
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML") from error
