"""First Logit Boosting for transformers, and so for models that llama.cpp cannot load."""

import math

import torch
from transformers import LogitsProcessor

from flb_edge.decoding.rules.boost import boost_weight
from flb_edge.options import Schedule, check_boost


class FLBLogitsProcessor(LogitsProcessor):
    """`FirstLogitBoost` for `generate(logits_processor=[...])`. Each row of a batch has its own first logits.

    A call counts as the next step only if each row is one of the last call's plus a token, which holds when
    beams change places too. Any other call starts afresh.
    """

    def __init__(
        self, gamma: float = 0.3, lam: float = 0.05, beta: float = 0.1, schedule: Schedule = "increasing"
    ) -> None:
        check_boost(gamma, lam, beta, schedule)
        self.gamma, self.lam, self.beta, self.schedule = gamma, lam, beta, schedule
        self.reset()

    def reset(self) -> None:
        """Forget the first logits."""
        self._seen = self._first = torch.empty(0)
        self._step = 0

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if self._follows_on(input_ids):
            self._step += 1
        else:
            # A banned token must not turn 0 * -inf into NaN.
            lowest = scores.masked_fill(scores.isinf(), math.inf).amin(dim=-1, keepdim=True)
            self._first, self._step = torch.maximum(scores, lowest), 0
        self._seen = input_ids.clone()
        weight = boost_weight(self._step, self.gamma, self.lam, self.schedule)
        floor = scores.amax(dim=-1, keepdim=True) + (math.log(self.beta) if self.beta else -math.inf)
        return (scores + weight * self._first).masked_fill(scores < floor, -math.inf)

    def _follows_on(self, input_ids: torch.Tensor) -> bool:
        before = input_ids[:, :-1]
        if before.shape != self._seen.shape:
            return False
        return bool((before[:, None] == self._seen[None]).all(dim=-1).any(dim=-1).all())
