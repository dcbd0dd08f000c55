"""Asks the model whether it sees a thing, while the picture is still in its cache."""

from collections.abc import Iterable
from contextlib import ExitStack, closing

import numpy as np

from flb_edge.caption import Sighting
from flb_edge.decoding.contrast import log_softmax
from flb_edge.decoding.steps import Logits, Program, Read, Scene

# The thing comes last, so that all questions share their start in the cache.
_QUESTION = "Answer yes or no. Can you clearly see any {}?"
_NEVER_TOGETHER = ("submarine", "volcano")
_AT_ONCE = 4


class Witness:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._yes, self._no = (
            sorted(
                {scene.vocabulary.encode_after(form)[0] for form in (word, f" {word}", f" {word.lower()}")}
            )
            for word in ("Yes", "No")
        )
        self._latest = ExitStack()

    def is_reliable(self) -> Program[bool]:
        """Whether the model can say no at all."""
        for absurdity in _NEVER_TOGETHER:
            if (yield from self.sightings([absurdity]))[0].confidence < 0.5:
                return True
        return False

    def sightings(self, phrases: Iterable[str]) -> Program[list[Sighting]]:
        """A confidence is yes's share of yes and no."""
        phrases, known = list(phrases), self._scene.confidences
        while new := [phrase for phrase in dict.fromkeys(phrases) if phrase not in known][:_AT_ONCE]:
            with self._latest.pop_all():  # kept until now, for the start that it shares with these
                branches = [self._scene.ask(_QUESTION.format(phrase)) for phrase in new]
                for branch in branches:
                    self._latest.enter_context(closing(branch))
                rows = yield Read(branches)
            for branch in branches[1:]:
                branch.close()
            for phrase, logits in zip(new, rows, strict=True):
                known.setdefault(phrase, self._confidence(logits))
        return [Sighting(phrase, round(known[phrase], 3)) for phrase in phrases]

    def close(self) -> None:
        self._latest.close()

    def _confidence(self, logits: Logits) -> float:
        chances = log_softmax(logits)
        yes, no = (float(np.exp(chances[tokens], dtype=np.float64).sum()) for tokens in (self._yes, self._no))
        return yes / (yes + no) if yes + no > 0.1 else 1.0  # a model that will not answer denies nothing
