"""Asks the model whether it sees a thing, while the picture is still in its cache."""

from collections.abc import Iterable
from contextlib import ExitStack, closing

import numpy as np

from flb_edge.decoding.interface import ImageContext, Logits, Program, Read
from flb_edge.decoding.rules.contrast import log_softmax

# The thing comes last, so that all questions share their start in the cache.
_QUESTION = "Answer yes or no. Does the image show any {}?"
_NEVER_TOGETHER = ("submarine", "volcano")
_AT_ONCE = 8
_SUREST = 8.0  # log-odds beyond this say no more
_AN_ANSWER = 0.1  # the least chance of yes and no together


class Verifier:
    """Its answers are the log-odds of yes. Each thing is asked about once for a picture."""

    def __init__(self, image_context: ImageContext) -> None:
        self._image_context = image_context
        self._yes, self._no = (
            sorted(
                {
                    image_context.vocabulary.encode_after(form)[0]
                    for form in (word, f" {word}", f" {word.lower()}")
                }
            )
            for word in ("Yes", "No")
        )
        self.answers = image_context.answers
        self._latest = ExitStack()

    def is_reliable(self) -> Program[bool]:
        """Whether the model answers, and can say no."""
        answers = yield from self.ask(_NEVER_TOGETHER)
        return any(answer is not None and answer < 0 for answer in answers.values())

    def ask(self, things: Iterable[str]) -> Program[dict[str, float | None]]:
        """None where the model would say neither yes nor no."""
        things, known = list(dict.fromkeys(things)), self.answers
        while new := [thing for thing in things if thing not in known][:_AT_ONCE]:
            with self._latest.pop_all():  # kept until now, for the start that it shares with these
                branches = [self._image_context.ask(_QUESTION.format(thing)) for thing in new]
                for branch in branches:
                    self._latest.enter_context(closing(branch))
                rows = yield Read(branches)
            for branch in branches[1:]:
                branch.close()
            for thing, logits in zip(new, rows, strict=True):
                known.setdefault(thing, self._log_odds(logits))
        return {thing: known[thing] for thing in things}

    def close(self) -> None:
        self._latest.close()

    def _log_odds(self, logits: Logits) -> float | None:
        chances = log_softmax(logits)
        yes, no = (np.logaddexp.reduce(chances[tokens]) for tokens in (self._yes, self._no))
        return float(np.clip(yes - no, -_SUREST, _SUREST)) if np.exp(yes) + np.exp(no) > _AN_ANSWER else None
