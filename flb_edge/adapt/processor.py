"""First Logit Boosting for transformers, and so for models that llama.cpp cannot load."""

import numpy as np
import torch
from transformers import LogitsProcessor

from flb_edge.decoding.rules.boost import FirstLogitBoost, as_first
from flb_edge.options import Schedule


class FLBLogitsProcessor(LogitsProcessor):
    """`FirstLogitBoost` for `generate(logits_processor=[...])`. Each row of a batch has its own first logits.

    A call counts as the next step only if each row is one of the last call's plus a token, which holds when
    beams change places too. Any other call starts afresh.
    """

    def __init__(
        self, gamma: float = 0.3, lam: float = 0.05, beta: float = 0.1, schedule: Schedule = "increasing"
    ) -> None:
        self._boost = FirstLogitBoost(gamma, lam, beta, schedule)
        self.reset()

    def reset(self) -> None:
        """Forget the first logits."""
        self._seen, self._step = torch.empty(0), 0

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        rows = scores.detach().float().cpu().numpy()
        if not self._follows_on(input_ids):
            self._first, self._step = [as_first(row) for row in rows], -1
        self._seen, self._step = input_ids.clone(), self._step + 1
        boosted = [self._boost.apply(a, b, self._step) for a, b in zip(rows, self._first, strict=True)]
        return torch.from_numpy(np.stack(boosted)).to(scores)

    def _follows_on(self, input_ids: torch.Tensor) -> bool:
        before = input_ids[:, :-1]
        if before.shape != self._seen.shape:
            return False
        return bool((before[:, None] == self._seen[None]).all(dim=-1).any(dim=-1).all())
