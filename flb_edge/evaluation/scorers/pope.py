"""POPE (Li et al., 2023): yes-or-no questions about objects, official or built from labelled photos."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from flb_edge.errors import InputError
from flb_edge.evaluation.benchmark import Benchmark, Item, Sources, Tally, Totals, Values, ratio
from flb_edge.evaluation.records import by_id, read_records
from flb_edge.evaluation.scorers.labels import Labelled, read_labels
from flb_edge.evaluation.scorers.word_list import WordList

ONE_WORD = " Please answer this question with one word."


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    is_there: bool


class Pope(Benchmark):
    max_tokens = 8
    titles = {
        "accuracy": "Accuracy",
        "precision": "Precision",
        "recall": "Recall",
        "f1": "F1",
        "yes": "Yes",
    }

    def __init__(self, sources: Sources) -> None:
        records = read_records(sources.labels[0])
        self._questions: dict[str, list[Question]] = {}
        self._order: list[str] = []
        photos = {}
        if records[0].has("question_id"):
            for key, record in by_id(records, "question_id").items():
                if (label := record.text("label").strip().lower()) not in ("yes", "no"):
                    raise record.error(f"the label must be yes or no, not {label!r}")
                id = record.text("image")
                photos[id] = record.photo(sources.photos or sources.labels[0].parent, "image")
                self._questions.setdefault(id, []).append(Question(key, record.text("text"), label == "yes"))
                self._order.append(key)
        else:
            words = WordList(sources.synonyms)
            labels = read_labels(sources.labels, sources.photos, words)
            photos = {id: labelled.photo for id, labelled in labels.items()}
            self._questions = dict(build_questions(labels, words.classes, sources.split))
            self._order = [question.id for asked in self._questions.values() for question in asked]
            self.notes = (f"questions built from the labels, {sources.split} split",)
        self.items = [
            Item(id, photos[id], tuple(q.text + ONE_WORD for q in qs)) for id, qs in self._questions.items()
        ]

    def tally(self, id: str, answers: Sequence[str]) -> Tally:
        counts = dict.fromkeys(("true_yes", "false_yes", "true_no", "false_no"), 0)
        for question, answer in zip(self._questions[id], answers, strict=True):
            yes = says_yes(answer)
            counts[f"{'true' if yes == question.is_there else 'false'}_{'yes' if yes else 'no'}"] += 1
        return counts

    def metrics(self, totals: Totals) -> dict[str, Values]:
        yes, present = totals["true_yes"] + totals["false_yes"], totals["true_yes"] + totals["false_no"]
        asked = yes + totals["true_no"] + totals["false_no"]
        return {
            "accuracy": ratio(totals["true_yes"] + totals["true_no"], asked),
            "precision": ratio(totals["true_yes"], yes),
            "recall": ratio(totals["true_yes"], present),
            "f1": ratio(2 * totals["true_yes"], yes + present),
            "yes": ratio(yes, asked),
        }

    def read_answers(self, path: Path) -> dict[str, list[str]]:
        """By question_id, or else in the order of the questions, as the official script takes them."""
        records = read_records(path)
        if len(records) != len(self._order):
            raise InputError(f"{path} has {len(records)} answers for {len(self._order)} questions")
        found = by_id(records, "question_id") if records[0].has("question_id") else None
        found = found or dict(zip(self._order, records, strict=True))
        if missing := [key for key in self._order if key not in found]:
            raise InputError(f"{path} has no answer to question {missing[0]}")
        # In a file that also holds the labels, "text" is the question.
        fields = ("answer", "response") if records[0].has("label") else ("answer", "response", "text")
        return {id: [found[q.id].text(*fields) for q in asked] for id, asked in self._questions.items()}


def says_yes(answer: str) -> bool:
    return not {"No", "no", "not"} & set(answer.split(".")[0].replace(",", "").split())


def build_questions(
    labels: dict[str, Labelled], classes: list[str], split: str
) -> Iterator[tuple[str, list[Question]]]:
    """Up to three objects that are there, and as many absent ones: random, common, or seen with them."""
    everywhere = Counter(name for labelled in labels.values() for name in labelled.truth)
    alongside = Counter(
        (a, b) for labelled in labels.values() for a in labelled.truth for b in labelled.truth
    )
    for id, labelled in labels.items():
        chance = random.Random(id)
        present = chance.sample(sorted(labelled.truth), min(3, len(labelled.truth)))
        absent = [name for name in classes if name not in labelled.truth]
        chance.shuffle(absent)
        if split == "popular":
            absent.sort(key=lambda name: -everywhere[name])
        elif split == "adversarial":
            absent.sort(key=lambda name: -sum(alongside[there, name] for there in labelled.truth))
        questions = [
            Question(
                f"{id}-{name}",
                f"Is there {'an' if name[0] in 'aeiou' else 'a'} {name} in the image?",
                name in present,
            )
            for name in present + absent[: len(present)]
        ]
        if questions:
            yield id, questions
