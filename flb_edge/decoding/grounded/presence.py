"""Whether a thing that a prompt or an answer names is in any of the conversation's pictures."""

import math
from collections.abc import Iterable, Sequence

from flb_edge.decoding.grounded.evidence import logistic
from flb_edge.decoding.grounded.generalizing import is_tangible
from flb_edge.decoding.grounded.verifier import Verifier
from flb_edge.decoding.interface import ImageContext, Program
from flb_edge.decoding.text.nouns import singular
from flb_edge.options import Profile
from flb_edge.results import CheckedObject

# One question serves all of these, and the model is sharpest when asked for a person.
_PEOPLE = {
    *("person", "man", "woman", "boy", "girl", "child", "kid", "adult", "lady", "guy", "individual", "human"),
    *("pedestrian", "visitor", "intruder", "stranger", "resident", "courier", "worker", "driver"),
}
_KEPT_IN_CACHE = 4  # more pictures than this would crowd out the conversation, so each is let go after use


def is_person(name: str) -> bool:
    return singular(name.split()[-1]) in _PEOPLE


class Presence:
    def __init__(self, images: Sequence[ImageContext], profile: Profile) -> None:
        self.images, self._profile = images, profile
        self._verifiers = [Verifier(image) for image in images]
        self._margins: dict[str, float] = {}  # by how much the best picture passes
        self._is_tangible: dict[str, bool] = {}

    def is_reliable(self) -> Program[bool]:
        return bool(self._profile.calibration) or (yield from self._verifiers[-1].is_reliable())

    def look_for(self, names: Iterable[str]) -> Program[dict[str, CheckedObject]]:
        """A confidence under 0.5 means that the thing is in none of the pictures."""
        asked = {name: "person" if is_person(name) else name for name in names}
        unseen = [name for name in dict.fromkeys(asked.values()) if name not in self._margins]
        self._margins |= dict.fromkeys(unseen, -math.inf)
        for image, verifier in zip(reversed(self.images), reversed(self._verifiers), strict=True):
            answers = {} if image.flat_color else (yield from verifier.ask(unseen))
            for name, answer in answers.items():
                bar = self._profile.nobody_below if name == "person" else self._profile.absent_below
                self._margins[name] = max(self._margins[name], -math.inf if answer is None else answer - bar)
            if len(self.images) > _KEPT_IN_CACHE:
                verifier.close()
                image.close()
            unseen = [name for name in unseen if self._margins[name] < 0]
        return {name: CheckedObject(name, round(logistic(self._margins[asked[name]]), 3)) for name in asked}

    def missing(self, names: Iterable[str]) -> Program[dict[str, CheckedObject]]:
        """Those that are in none of the pictures. A model also denies seeing "the price", which is no lie."""
        found = yield from self.look_for(names)
        missing = {name: each for name, each in found.items() if each.confidence < 0.5}
        for name in [name for name in missing if name not in self._is_tangible]:
            self._is_tangible[name] = is_person(name) or (yield from is_tangible(name, self.images[-1]))
        return {name: each for name, each in missing.items() if self._is_tangible[name]}

    def close(self) -> None:
        for verifier in self._verifiers:
            verifier.close()
