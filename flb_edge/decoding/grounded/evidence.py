"""Weighs what is known about a claim into the chance that it is true."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from flb_edge.decoding.grounded.claims import Claim
from flb_edge.decoding.grounded.drafting import LEAST_CHANCE, RecordedDraft, Sentence

_NO_ANSWER = -8.0  # a model that will not answer has confirmed nothing
_LEAST_LOG_CHANCE = -8.0
# For a model with no weights of its own: round figures, near those of the models that have them.
UNCALIBRATED = {
    **{"thing": 3.0, "attribute": 4.0, "count": 2.0, "name": 1.5, "reading": 3.0},
    **{"action": 3.5, "relation": 4.0, "abstraction": 3.5},
    **{"chance": 0.7, "support": 0.2, "answer": 0.5, "place": -0.3, "reading_chance": 1.0},
    **{"later": -0.5, "later_chance": 0.5, "later_support": 0.1, "later_answer": 0.5, "minor_support": 0.1},
}


@dataclass(frozen=True)
class Evidence:
    """Every signal comes from work that is done anyway, but for one short question."""

    claim: Claim
    log_chance: float  # of the claim's own tokens
    support: float  # how close the other drafts came to the same word, from 0 to 1
    answer: float  # the log-odds that the model agrees when asked, or 0 where nothing can be asked
    place: int  # tokens before it, since a sentence goes astray as it goes on
    is_later: bool  # than the first sentence, whose drafts say little about it

    @classmethod
    def of(
        cls,
        claim: Claim,
        sentence: Sentence,
        others: Sequence[RecordedDraft],
        answers: Mapping[str, float | None],
        is_later: bool,
    ) -> "Evidence":
        own = [token for token in sentence.tokens if token.overlaps(claim.start, claim.end)]
        log_chance = max(_LEAST_LOG_CHANCE, sum(math.log(token.chance) for token in own))
        support = fmean([draft.support(own[0].id) for draft in others] or [own[0].chance])
        answer = answers[claim.subject] if claim.subject else 0.0
        agreement = _NO_ANSWER if answer is None else -answer if claim.is_denied else answer
        return cls(claim, log_chance, support, agreement, sentence.tokens.index(own[0]), is_later)

    @property
    def features(self) -> dict[str, float]:
        """The terms of a logistic regression. `python -m benchmarks calibration` fits their weights."""
        kind, later = self.claim.kind, "later_" * self.is_later
        found = {kind: 1.0, "later": float(self.is_later), "place": math.log1p(self.place)}
        if kind in ("reading", "name"):
            return found | {"reading_chance": self.log_chance}
        signals = {"chance": self.log_chance, "support": math.log(max(LEAST_CHANCE, self.support))}
        if kind not in ("thing", "attribute", "count"):
            return found | {"minor_support": signals["support"]}
        return found | {later + name: value for name, value in (signals | {"answer": self.answer}).items()}

    def confidence(self, weights: Mapping[str, float]) -> float:
        return logistic(sum(weights.get(name, 0) * value for name, value in self.features.items()))


def logistic(log_odds: float) -> float:
    return (1 + math.tanh(log_odds / 2)) / 2
