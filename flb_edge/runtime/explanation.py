"""Plain and grounded captions of one photo, and the reasons why they differ."""

import math
import re
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby

from flb_edge.decoding.grounded.composer import Composer
from flb_edge.decoding.interface import Say
from flb_edge.decoding.methods import describe, ground, plan_for
from flb_edge.decoding.text import sentences
from flb_edge.decoding.text.nouns import singular
from flb_edge.decoding.writing import Written
from flb_edge.media.images import WORKING_SIDE, ImageSource, load_image
from flb_edge.options import CaptionOptions, Method
from flb_edge.results import CheckedObject, Dropped
from flb_edge.runtime.session import Session

_REASONS = {
    "adds little": "It adds little to the caption.",
    "guesses": "It guesses, or talks about the picture instead of describing it.",
    "repeats": "It repeats what was already said.",
    "refers to what was not said": "It refers to something that the caption does not mention.",
}


@dataclass(frozen=True)
class Explanation:
    plain: Written  # its objects are checked afterwards, by the same test; nothing was dropped
    grounded: Written
    model: str
    opening_confidence: float  # the pass mark in a first sentence
    confidence: float  # and in later ones, which is never lower

    def with_pass_marks(self, written: Written) -> list[tuple[CheckedObject, float]]:
        """An object is judged where it is first named."""
        opening = set(
            map(singular, re.findall(r"[\w-]+", sentences.split_sentences(written.text)[0].lower()))
        )
        return [
            (found, self.opening_confidence if found.name.split()[-1] in opening else self.confidence)
            for found in written.objects
        ]

    def reason(self, dropped: Dropped) -> str:
        if (claim := dropped.object) is None:
            return _REASONS.get(dropped.reason, f"{dropped.reason.capitalize()}.")
        chance = f"Here, “{claim.name}” is {percent(claim.confidence)} likely to be true."
        if claim.confidence < self.opening_confidence:
            return f"{chance} That is below the pass mark."
        if claim.confidence < self.confidence:
            return f"{chance} That is below the pass mark for later sentences, and a risk in the first."
        return f"{chance} That passes, but the risk outweighs what the words would add."

    @property
    def stretches(self) -> list[tuple[str, bool]]:
        """The checked caption, and whether the boost changed each part. A token marks its whole word."""
        text = "".join(piece.text for piece in self.grounded.pieces) or self.grounded.text
        changed = [bool(piece.instead_of) for piece in self.grounded.pieces for _ in piece.text]
        parts = [
            (part[0], bool(part[1]) and any(changed[part.start() : part.end()]))
            for part in re.finditer(r"(\w[\w'’-]*)|\W", text)
        ]
        return [("".join(text for text, _ in run), key) for key, run in groupby(parts, lambda part: part[1])]

    @property
    def notes(self) -> list[str]:
        """What a reader needs in order to follow the comparison."""
        notes = []
        if self.grounded.objects or self.plain.objects or self.grounded.dropped:
            mark = percent(self.confidence)
            if self.opening_confidence != self.confidence:
                mark = f"{percent(self.opening_confidence)} in the first sentence and {mark} after it"
            same = " Both captions get the same test." * bool(self.plain.objects)
            notes.append(
                "Each figure is the estimated chance that a thing is really in the photo, "
                f"and the pass mark is {mark}.{same}"
            )
        if any(is_boosted for _, is_boosted in self.stretches):
            notes.append(
                "A marked word was not the model's first choice. It won through First Logit Boosting, "
                "which keeps reminding the model of what it saw when it began to write."
            )
        return notes


def percent(chance: float) -> str:
    """Rounded down, so that what fails a pass mark never reads as equal to it."""
    return f"{math.floor(round(100 * chance, 6))}%"


def explain(
    session: Session, image: ImageSource, options: CaptionOptions
) -> Generator[tuple[Method, str] | Explanation, None, None]:
    """The pieces of each caption as they are written, and then the explanation."""
    with session.exclusive():
        model = session.model
        with closing(
            model.open_image(load_image(image, max_side=WORKING_SIDE), options.detail)
        ) as image_context:
            grounded, plain = (replace(options, method=method) for method in ("grounded", "plain"))
            # Grounded first, so that it meets the cache as it does in `caption`, and reads the same.
            profile = grounded.over(session.profile)
            composer = Composer(image_context, grounded, profile)
            ours = yield from _told("grounded", model.run(ground(composer, image_context, grounded)))
            theirs = yield from _told("plain", model.run(describe(image_context, plain)))
            if ours.checked and (composer.openings or not options.prompt):  # an answer has another test
                *_, objects = model.run(composer.judge(plan_for(plain).prompt, theirs.text))
                assert isinstance(objects, tuple)
                theirs = replace(theirs, objects=objects)
    yield Explanation(theirs, ours, session.files.name, profile.opening_confidence, profile.confidence)


def _told(
    side: Method, events: Generator[Say | Written, None, None]
) -> Generator[tuple[Method, str], None, Written]:
    with closing(events):
        for event in events:
            if isinstance(event, Say):
                yield side, event.text
    assert isinstance(event, Written)
    return event
