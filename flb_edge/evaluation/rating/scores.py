"""Each system's scores from a round's marks, over all pictures and by kind of picture."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from flb_edge.errors import InputError, UsageError
from flb_edge.evaluation.benchmark import Benchmark, Item, Tally, Totals, Values, ratio
from flb_edge.evaluation.rating.marks import FALSE_KINDS, Mark
from flb_edge.evaluation.records import read_records
from flb_edge.evaluation.table import Row, build_table

_SHARES = ("kept", "with_false_claim", "with_filler", "subject_right")
_MEANS = ("false_claims", *(f"false_{kind}" for kind in FALSE_KINDS), "words")
_LABELS = {
    "model": "Marks by a model are model-labelled: {} of {}.",
    "person": "Marks by people: {} of {}.",
    None: "Marks that do not say whether a model or a person made them: {} of {}.",
}


class Ratings(Benchmark):
    """The captions are already judged, so a system's answer for a picture is just the system's name."""

    def __init__(self, marks: Sequence[Mark], baseline: str | None) -> None:
        self.marks = {(mark.file, mark.system): mark for mark in marks}
        self.items = [Item(file, Path(file), ()) for file in sorted({mark.file for mark in marks})]
        self.baseline = baseline or marks[0].system
        if self.baseline not in (systems := sorted({mark.system for mark in marks})):
            raise UsageError(f"there is no system {baseline} to compare against, only {', '.join(systems)}")
        self.titles = {
            "kept": "Kept",
            "with_false_claim": "With a false claim",
            "false_claims_per_100": "False claims per 100 captions",
            "with_filler": "With filler",
            "subject_right": "Subject right",
            "words": "Words",
            "ranked_above": f"Ranked above {self.baseline}",
        }
        raters = [mark.rater for mark in marks]
        self.notes = tuple(
            note.format(raters.count(rater), len(raters))
            for rater, note in _LABELS.items()
            if rater in raters
        )

    def tally(self, id: str, answers: Sequence[str]) -> Tally:
        mark, theirs = self.marks[id, answers[0]], self.marks.get((id, self.baseline))
        claims = [kind for sentence in mark.sentences for kind in sentence.false_claims]
        return {
            "captions": 1,
            "kept": mark.keep,
            "with_false_claim": bool(claims),
            "false_claims": len(claims),
            **{f"false_{kind}": claims.count(kind) for kind in FALSE_KINDS},
            "with_filler": any(sentence.filler for sentence in mark.sentences),
            "subject_right": mark.subject,
            "words": sum(len(sentence.text.split()) for sentence in mark.sentences),
            "compared": theirs is not None,
            "wins": (mark.rank < theirs.rank) + (mark.rank == theirs.rank) / 2 if theirs else 0,
        }

    def metrics(self, totals: Totals) -> dict[str, Values]:
        return {
            **{name: ratio(totals[name], totals["captions"]) for name in _SHARES},
            **{name: ratio(totals[name], totals["captions"], scale=1) for name in _MEANS},
            "false_claims_per_100": ratio(totals["false_claims"], totals["captions"]),
            "ranked_above": ratio(totals["wins"], totals["compared"]),
        }

    def read_answers(self, path: Path) -> dict[str, list[str]]:
        raise UsageError("new captions need a new round of ratings")

    def tables(self) -> dict[str | None, list[Row]]:
        """For all pictures, under None, and for each kind that the baseline has, if there are several."""
        marks = list(self.marks.values())
        files = {mark.file for mark in marks if mark.system == self.baseline}
        if apart := {mark.system for mark in marks} - {mark.system for mark in marks if mark.file in files}:
            raise InputError(f"{min(apart)} shares no picture with {self.baseline}")
        tables: dict[str | None, list[Row]] = {None: self._table(marks)}
        if len(kinds := {mark.kind for mark in marks if mark.file in files}) > 1:
            for kind in sorted(filter(None, kinds)):
                tables[kind] = self._table([m for m in marks if m.kind == kind and m.file in files])
        return tables

    def _table(self, marks: Sequence[Mark]) -> list[Row]:
        systems: dict[str, dict[str, list[list[str]]]] = {}
        for mark in marks:
            systems.setdefault(mark.system, {})[mark.file] = [[mark.system]]
        return build_table(self, systems, self.baseline)


def with_kinds(marks: Sequence[Mark], manifest: Path | None) -> list[Mark]:
    """A picture's kind is the manifest's, or the one in its mark, or the word before a dash in its name."""
    if manifest:
        kinds = {each.photo(Path(), "file").name: each.text("kind") for each in read_records(manifest)}
        if missing := {mark.file for mark in marks} - kinds.keys():
            raise InputError(f"{manifest} gives no kind for {min(missing)}")
        return [replace(mark, kind=kinds[mark.file]) for mark in marks]
    prefixes = (re.match(r"[^\W\d_]+(?=-)", mark.file) for mark in marks)
    return [
        replace(mark, kind=mark.kind or (prefix[0] if prefix else None))
        for mark, prefix in zip(marks, prefixes, strict=True)
    ]
