"""Whether the sentence in hand may be said."""

from collections.abc import Sequence
from dataclasses import dataclass

from flb_edge.caption import Sighting
from flb_edge.decoding import objections, sentences
from flb_edge.decoding.nouns import Thing, find_things
from flb_edge.decoding.pen import Pen
from flb_edge.decoding.steps import Program
from flb_edge.decoding.witness import Witness

_LONGEST_SENTENCE = 64  # tokens
_FIRM_NO = 0.2
_SURE_READING = 0.6  # the chance that every token of a quotation or a figure needs


@dataclass(frozen=True)
class Fault:
    at: int  # the character where it starts
    reason: str
    sighting: Sighting | None = None


class Judge:
    """Remembers the things that have passed, so that each is asked about once."""

    def __init__(self, witness: Witness, keeps_denials: bool, max_chars: int | None) -> None:
        self.seen: dict[str, Sighting] = {}  # by noun
        self.refused: dict[str, Sighting] = {}  # by name
        self._witness = witness
        self._keeps_denials = keeps_denials
        self._max_chars = max_chars

    def early_fault(self, pen: Pen, earlier: Sequence[str]) -> Fault | None:
        """What shows before the sentence is finished, and saves finishing it."""
        text = pen.text()
        if len(pen.strokes) > _LONGEST_SENTENCE:
            return Fault(len(text) - 1, "runs on")
        for name, sighting in self.refused.items():
            if text.lower().endswith(f" {name}") and objections.denial_at(text) is None:
                return Fault(len(text) - len(name), "not seen", sighting)
        for at in (objections.echo_at(text, earlier), objections.stutter_at(text)):
            if at is not None:
                return Fault(at, "repeats")
        if (at := objections.guess_at(text)) is not None:
            return Fault(at, "guesses")
        return None

    def fault(self, pen: Pen, said: Sequence[str], threshold: float) -> Program[Fault | None]:
        """With no fault, the sentence's things count as seen from then on."""
        text = pen.text()
        if fault := self._fault_in_wording(pen, said):
            return fault
        if objections.denial_at(text) is not None:  # "there is no dog" is true just when the check fails
            return None
        new: dict[str, Thing] = {}
        for thing in find_things(text):
            if thing.noun not in self.seen:
                new.setdefault(thing.noun, thing)
        sightings = yield from self._look_for(list(new.values()), threshold)
        for thing, sighting in zip(new.values(), sightings, strict=True):
            if not _passes(thing, sighting, threshold):
                self.refused[sighting.name] = sighting
                fault = fault or Fault(thing.start, "not seen", sighting)
        if fault is None:
            self.seen |= zip(new, sightings, strict=True)
        return fault

    def _look_for(self, things: list[Thing], threshold: float) -> Program[list[Sighting]]:
        """With its adjective first, since "dog" fails where "hot dog" passes, and then without."""
        full = yield from self._witness.sightings(thing.phrase for thing in things)
        names = [s.name if _passes(t, s, threshold) else t.name for t, s in zip(things, full, strict=True)]
        return (yield from self._witness.sightings(names))

    def _fault_in_wording(self, pen: Pen, said: Sequence[str]) -> Fault | None:
        text = pen.text()
        prose = sentences.as_prose(text)
        # Only a first sentence may lack its full stop, as short captions often do.
        if (
            prose.lower().split() != text.lower().split()
            or objections.is_fragment(prose, min_words=3 if said else 2)
            or (said and not sentences.ends_sentence(prose))
        ):
            return Fault(0, "not a sentence")
        if (
            self._max_chars
            and (excess := len(" ".join([*said, sentences.closed(prose)])) - self._max_chars) > 0
        ):
            return Fault(max(0, len(text) - excess - 1), "cut off")
        if not self._keeps_denials and (at := objections.denial_at(text)) is not None:
            return Fault(at, "cannot be checked")
        for start, end in objections.readings(text):
            strokes = pen.strokes[pen.stroke_at(start) : pen.stroke_at(end - 1) + 1]
            if min(stroke.chance for stroke in strokes) < _SURE_READING:
                return Fault(start, "unsure reading")
        if said and objections.adds_little(prose, said):
            return Fault(0, "repeats")
        return None


def _passes(thing: Thing, sighting: Sighting, threshold: float) -> bool:
    return sighting.confidence >= (min(threshold, _FIRM_NO) if thing.is_commonplace else threshold)
