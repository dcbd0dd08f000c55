"""First Logit Boosting: equations 3 to 7 of the paper."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from flb_edge.decoding.interface import Logits
from flb_edge.options import Profile, Schedule, check_boost


def boost_weight(step: int, gamma: float, lam: float, schedule: Schedule = "increasing") -> float:
    """w_t (equation 5 and appendix B.1), with step 0 at the first token."""
    decay = math.exp(-lam * step)
    return gamma * {"increasing": 1 - decay, "decreasing": decay, "constant": 1.0}[schedule]


def plausible(logits: Logits, beta: float) -> NDArray[np.bool_]:
    """Which tokens have at least `beta` times the largest probability (equation 6)."""
    return np.asarray(logits >= logits.max() + (math.log(beta) if beta else -math.inf))


def cut_off(adjusted: Logits, logits: Logits, beta: float, penalty: float = math.inf) -> Logits:
    """`adjusted`, less `penalty` for every token that the model's own `logits` find implausible."""
    return np.where(plausible(logits, beta), adjusted, adjusted - np.float32(penalty))


def as_first(scores: Logits) -> Logits:
    """A copy, since the engine refills its buffer. A banned token must not turn 0 * -inf into NaN."""
    first = np.array(scores, dtype=np.float32)
    return np.nan_to_num(first, neginf=first[np.isfinite(first)].min())


class FirstLogitBoost:
    """A llama-cpp-python logits processor that adds the first step's logits to every later step's.

    The engine gives processors no signal that a generation has begun. A call therefore counts as the next
    step only if its `input_ids` are the last call's plus one token; any other call starts afresh.

    Args:
        gamma: The largest weight of the first logits.
        lam: How fast the weight changes, per token.
        beta: Tokens under this share of the largest unboosted probability are ruled out.
        schedule: Whether the weight rises to gamma, falls from it, or stays at it.
        keep_order: Push ruled-out tokens far down rather than to minus infinity. A grammar that forbids
            every plausible token then still finds the best legal one.
    """

    def __init__(
        self,
        gamma: float = 0.3,
        lam: float = 0.05,
        beta: float = 0.1,
        schedule: Schedule = "increasing",
        *,
        keep_order: bool = False,
    ) -> None:
        check_boost(gamma, lam, beta, schedule)
        self.gamma, self.lam, self.beta, self.schedule = gamma, lam, beta, schedule
        self._penalty = 1e4 if keep_order else math.inf
        self.reset()

    def reset(self) -> None:
        """Forget the first logits."""
        self._first: Logits | None = None
        self._step = 0
        self._seen = np.empty(0, dtype=np.intc)

    def __call__(self, input_ids: NDArray[np.intc] | Sequence[int], scores: Logits) -> Logits:
        ids = np.array(input_ids, dtype=np.intc)
        if not np.array_equal(ids[:-1], self._seen):
            self.reset()
        self._seen = ids
        return self.advance(scores)

    def advance(self, scores: Logits, raw: Logits | None = None) -> Logits:
        """Boost the next step. If a bias has already changed `scores`, `raw` holds the model's own."""
        if self._first is None:
            self._first = as_first(scores if raw is None else raw)
        self._step += 1
        return self.apply(scores, self._first, self._step - 1)

    def apply(self, scores: Logits, first: Logits, step: int) -> Logits:
        """Equation 7, with no state: `scores` at `step`, boosted by `first`."""
        logits = np.ascontiguousarray(scores, dtype=np.float32)  # the engine's view is strided and slow
        weight = np.float32(boost_weight(step, self.gamma, self.lam, self.schedule))
        if self._penalty < math.inf:
            return cut_off(logits + weight * first, logits, self.beta, self._penalty)
        kept = np.flatnonzero(plausible(logits, self.beta))  # a handful, so the rest need no arithmetic
        boosted = np.full_like(logits, -np.inf)
        boosted[kept] = logits[kept] + weight * first[kept]
        return boosted


class BoostRule:
    """FLB whose step is the draft's length, so that it rewinds with the draft."""

    def __init__(self, settings: Profile, keep: Callable[[Logits], Logits] = lambda first: first) -> None:
        self._boost = FirstLogitBoost(settings.gamma, settings.lam, settings.beta, settings.schedule)
        self._keep = keep
        self._first: Logits | None = None

    def __call__(self, tokens: Sequence[int], logits: Sequence[Logits]) -> Logits:
        if self._first is None:
            self._first = self._keep(logits[0].copy())
        return self._boost.apply(logits[0], self._first, len(tokens))
