"""A better first logit: taken where the model is about to name an object, less what it would say blind."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from flb_edge.decoding.boost import FirstLogitBoost
from flb_edge.decoding.contrast import log_softmax
from flb_edge.decoding.steps import Logits, Program, Read, Scene, View
from flb_edge.options import Profile

_QUESTION, _LEAD_IN = "Describe this image in a few sentences.", " In this image we can see"


def read_anchor(scene: Scene) -> Program[Logits]:
    """How much likelier the picture makes each token, as the first thing that the model would list."""
    with closing(scene.ask(_QUESTION)) as seeing, closing(scene.ask(_QUESTION, View(blind=True))) as blind:
        for branch in (seeing, blind):
            branch.extend(scene.vocabulary.encode_after(_LEAD_IN))
        with_picture, without = yield Read([seeing, blind])
    anchor: Logits = log_softmax(with_picture) - log_softmax(without)
    return np.nan_to_num(anchor, posinf=0, neginf=0)


class AnchorRule:
    """The paper's boost and cut-off, with the anchor as l0."""

    def __init__(self, anchor: Logits, profile: Profile) -> None:
        self._anchor = anchor
        self._boost = FirstLogitBoost(profile.gamma, profile.lam, profile.beta, profile.schedule)

    def __call__(self, tokens: Sequence[int], logits: Sequence[Logits]) -> Logits:
        return self._boost.apply(logits[0], self._anchor, len(tokens))
