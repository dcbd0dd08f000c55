"""AMBER's generative task (Wang et al., 2023), scored from the folder of its official data files."""

import json
from collections.abc import Sequence
from pathlib import Path

from textblob.en import tag
from textblob.en.inflect import singularize

from flb_edge.errors import InputError
from flb_edge.evaluation.benchmark import Benchmark, Item, Sources, Tally, Totals, Values, ratio
from flb_edge.evaluation.records import by_id, read_records, read_text
from flb_edge.evaluation.scorers.chair import read_captions

_SIMILAR = Path(__file__).with_name("amber_similar.json")  # made by benchmarks/amber_similarity.py


class Amber(Benchmark):
    max_tokens = 512
    recall = "cover"
    titles = {"chair": "CHAIR", "cover": "Cover", "hal": "Hal", "cog": "Cog", "words": "Words"}

    def __init__(self, sources: Sources) -> None:
        folder = sources.labels[0] if sources.labels[0].is_dir() else sources.labels[0].parent
        annotations = by_id(read_records(folder / "annotations.json"), "id")
        self._annotations = {id: a for id, a in annotations.items() if a.text("type") == "generative"}
        relation = read_records(folder / "relation.json")[0]
        self._associates = {word: relation.texts(word) for word in relation.fields}
        self.vocabulary = {*self._associates, *(w for words in self._associates.values() for w in words)}
        self._safe = set(read_text(folder / "safe_words.txt").split())
        self._similar = {frozenset(pair.split("/")) for pair in json.loads(_SIMILAR.read_bytes())["pairs"]}
        if (queries := next(folder.glob("**/query_generative.json"), None)) is None:
            raise InputError(f"there is no query_generative.json under {folder}")
        self.items = [
            Item(id, query.photo(sources.photos or folder / "image", "image"), (query.text("query"),))
            for id, query in by_id(read_records(queries), "id").items()
            if id in self._annotations
        ]

    def tally(self, id: str, answers: Sequence[str]) -> Tally:
        truth, targets = (self._annotations[id].texts(kind) for kind in ("truth", "hallu"))
        nouns = self._nouns(answers[0])
        covered, imagined, false = set(), set(), 0
        for noun in nouns:
            if noun in self._safe:
                continue
            if (match := self._find(noun, truth)) is None:
                imagined |= {self._find(noun, targets), *self._resembling(noun, targets)}
                match = next(iter(self._resembling(noun, truth)), None)
            covered.add(match)
            false += match is None
        return {
            "responses": 1,
            "false_responses": false > 0,
            "nouns": len(nouns),
            "false_nouns": false,
            "objects": len(truth),
            "covered": len(covered - {None}),
            "targets": len(targets),
            "imagined": len(imagined - {None}),
            "words": len(answers[0].split()),
        }

    def metrics(self, totals: Totals) -> dict[str, Values]:
        return {
            "chair": ratio(totals["false_nouns"], totals["nouns"]),
            "cover": ratio(totals["covered"], totals["objects"]),
            "hal": ratio(totals["false_responses"], totals["responses"]),
            "cog": ratio(totals["imagined"], totals["targets"]),
            "words": ratio(totals["words"], totals["responses"], scale=1),
        }

    def read_answers(self, path: Path) -> dict[str, list[str]]:
        return read_captions(path, self.items)

    def _nouns(self, text: str) -> list[str]:
        """As in the official scorer, letter case counts and repeats stay."""
        nouns = [word for word, part in tag(text) if part.startswith("NN")]
        lemmas = (next((f for f in (singularize(n), n) if f in self.vocabulary), None) for n in nouns)
        return [lemma for lemma in lemmas if lemma]

    def _words(self, objects: list[str]) -> list[tuple[str, int]]:
        """Each word that names one of the objects, and that object's index. Associates are tried first."""
        associates = [(word, i) for i, name in enumerate(objects) for word in self._associates.get(name, [])]
        return associates + [(name, i) for i, name in enumerate(objects)]

    def _find(self, noun: str, objects: list[str]) -> int | None:
        return next((index for word, index in self._words(objects) if word == noun), None)

    def _resembling(self, noun: str, objects: list[str]) -> list[int]:
        return [index for word, index in self._words(objects) if frozenset((noun, word)) in self._similar][:1]
