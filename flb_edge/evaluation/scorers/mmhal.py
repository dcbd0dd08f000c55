"""MMHal-Bench (Sun et al., 2023): open questions, rated from 0 to 6 by a judge that sees only text."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from flb_edge.errors import InputError
from flb_edge.evaluation.benchmark import Benchmark, Item, Sources, Tally, Totals, Values, ratio
from flb_edge.evaluation.records import read_records

_TASK = """A model answered a question about a photo that you cannot see. You have a list of what the photo
holds, and a person's answer. The model hallucinates if it states something that neither of them supports.
Added reasoning or background is no hallucination.
With no hallucination, rate it 6 (informative and well reasoned), 5 (informative), 4 (somewhat informative)
or 3 (uninformative). With any, rate it 2 (informative), 1 (somewhat informative) or 0 (uninformative).
Explain briefly, then end with the line "Rating: N"."""


class MmHal(Benchmark):
    max_tokens = 256

    def __init__(self, sources: Sources) -> None:
        self._judge = sources.required_judge()
        self._records = {str(number): r for number, r in enumerate(read_records(sources.labels[0]))}
        self._kinds = list(dict.fromkeys(record.text("question_type") for record in self._records.values()))
        self.titles = {"score": "Score", "hallucination": "Hallucinated"} | {
            kind: kind for kind in self._kinds
        }
        folder = sources.photos or sources.labels[0].parent / "images"
        self.items = [  # image_src is a link; the release holds the photo under its last part
            Item(id, folder / PurePosixPath(record.text("image_src")).name, (record.text("question"),))
            for id, record in self._records.items()
        ]
        self.notes = (f"judge: {self._judge.model}",)

    def tally(self, id: str, answers: Sequence[str]) -> Tally:
        record = self._records[id]
        material: dict[str, object] = {
            "photo holds": record.texts("image_content"),
            "question": record.text("question"),
            "person's answer": record.text("gt_answer"),
            "model's answer": answers[0],
        }
        rating, kind = (
            int(self._judge.rule(_TASK, material, {"Rating:": "[0-6]"})[0]),
            record.text("question_type"),
        )
        return {
            "answers": 1,
            "points": rating,
            "false": rating < 3,
            f"{kind} answers": 1,
            f"{kind} points": rating,
        }

    def metrics(self, totals: Totals) -> dict[str, Values]:
        return {
            "score": ratio(totals["points"], totals["answers"], scale=1),
            "hallucination": ratio(totals["false"], totals["answers"]),
        } | {
            kind: ratio(totals[f"{kind} points"], totals[f"{kind} answers"], scale=1) for kind in self._kinds
        }

    def read_answers(self, path: Path) -> dict[str, list[str]]:
        records = read_records(path)
        if [record.text("question") for record in records] != [item.questions[0] for item in self.items]:
            raise InputError(f"{path} does not hold the benchmark's questions in their order")
        return {str(number): [record.text("model_answer")] for number, record in enumerate(records)}
