"""An answer being written, a token at a time."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from flb_edge.decoding.interface import Branch, Draw, Logits, Program, Rule, Sampling, Vocabulary
from flb_edge.decoding.text.sentences import breaks_before
from flb_edge.results import FinishReason


@dataclass(frozen=True)
class Passage:
    """A sentence or a line, as the model wrote it."""

    text: str
    start: int  # its first token's place in the draft
    finish: FinishReason | None  # why nothing follows, if nothing does


class Draft:
    """Writes on the first of `branches`. Any others follow it, so that `rule` can contrast them."""

    def __init__(
        self,
        branches: Sequence[Branch],
        vocabulary: Vocabulary,
        rule: Rule,
        sampling: Sampling,
        max_tokens: int,
    ) -> None:
        self.branches = branches
        self.vocabulary = vocabulary
        self.tokens: list[int] = []
        self._rule = rule
        self._sampling = sampling
        self._max_tokens = min([max_tokens, *(branch.room for branch in branches)])
        self._passage_start = 0

    def write_token(self, may_end: bool = True) -> Program[FinishReason | None]:
        """Add one token, or return why there is none."""
        if len(self.tokens) >= self._max_tokens:
            return "length"
        token = yield Draw(self.branches, partial(self._adjust, may_end), self._sampling)
        if self.vocabulary.is_end(token):
            return "stop"
        self.tokens.append(token)
        for branch in self.branches:
            branch.extend([token])
        return None

    def write_passage(self, may_end: bool = True, limit: int = sys.maxsize) -> Program[Passage]:
        """Write to the end of a sentence or line. Only the token after it shows that it has ended."""
        start = self._passage_start
        while True:
            text = self.vocabulary.decode(self.tokens[start:])
            if len(self.tokens) - start > limit:
                return Passage(text, start, "length")
            if finish := (yield from self.write_token(may_end)):
                return Passage(text, start, finish)
            if breaks_before(text, self.vocabulary.decode(self.tokens[-1:])):
                self._passage_start = len(self.tokens) - 1
                return Passage(text, start, None)
            if surplus := looped_tokens(self.tokens[start:]):
                return Passage(self.vocabulary.decode(self.tokens[start:-surplus]), start, "repetition")

    def close(self) -> None:
        for branch in self.branches:
            branch.close()

    def _adjust(self, may_end: bool, logits: Sequence[Logits]) -> Logits:
        adjusted = self._rule(self.tokens, logits)
        if may_end or not np.isfinite(adjusted[self.vocabulary.end_tokens]).any():
            return adjusted
        # Ban the end before the rule sees it, or a cut-off could leave no token at all.
        endless = logits[0].copy()
        endless[self.vocabulary.end_tokens] = endless.min()
        return self._rule(self.tokens, [endless, *logits[1:]])


def looped_tokens(tokens: Sequence[int]) -> int:
    """How many tokens at the end only repeat the ones before them, once that is clearly a loop."""
    for period in range(1, min(len(tokens) // 3, 24) + 1):
        span = max(3 * period, 16)
        if len(tokens) >= span and tokens[-span:-period] == tokens[period - span :]:
            return span - period
    return 0
