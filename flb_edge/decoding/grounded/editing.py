"""Takes out of an answer's text what is not in the pictures, and leaves the rest exactly as it was."""

import re
from collections.abc import Sequence

from flb_edge.decoding.grounded.assertions import Question, is_list, names_a_missing_picture
from flb_edge.decoding.grounded.presence import Presence, is_person
from flb_edge.decoding.grounded.wording import refers_back
from flb_edge.decoding.interface import Program
from flb_edge.decoding.text import sentences
from flb_edge.decoding.text.nouns import Thing, singular, tag_words
from flb_edge.results import CheckedObject, Dropped


class Editor:
    def __init__(self, presence: Presence, question: Question) -> None:
        self.presence, self.question = presence, question
        self.dropped: list[Dropped] = []
        self._seen: dict[str, CheckedObject] = {}
        self._lost_the_last = False

    @property
    def objects(self) -> tuple[CheckedObject, ...]:
        return tuple(self._seen.values())

    def forget(self) -> None:
        self.dropped, self._seen = [], {}

    def edit(self, passage: str, is_label: bool = False) -> Program[str]:
        """A sentence, a line or a list, with its leading white space. Nothing, if none of it can stay."""
        if self.question.asks_to_read:
            return passage
        if names_a_missing_picture(passage, len(self.presence.images)):
            return self._drop(Dropped(passage.strip(), "there is no such picture"))
        if self._lost_the_last and refers_back(passage):
            return self._drop(Dropped(passage.strip(), "refers to what was not said"))
        things = self.question.asserted(passage, is_label)
        found = yield from self.presence.look_for(thing.name for thing in things)
        missing = yield from self.presence.missing(found)
        absent = [thing for thing in things if thing.name in missing]
        kept = _without(passage, absent) if absent else passage
        if absent:
            self._drop(Dropped(passage.removeprefix(kept[:-1]).strip(), "not seen", found[absent[0].name]))
        for thing in things:
            if found[thing.name].confidence >= 0.5 and thing.name in kept.lower():
                self._seen.setdefault(
                    thing.noun, CheckedObject(singular(thing.name), found[thing.name].confidence)
                )
        self._lost_the_last = not kept
        return kept

    def _drop(self, dropped: Dropped) -> str:
        self.dropped.append(dropped)
        self._lost_the_last = True
        return ""


def denial(dropped: Sequence[Dropped], answers_yes_or_no: bool = False) -> str:
    """What is left to say when all else has gone."""
    name = next((each.object.name for each in dropped if each.object), None)
    if name is None:
        return "The picture does not show that."
    name = "person" if is_person(name) else name
    verb = "is" if singular(name) == name else "are"
    return f"{'No, there' if answers_yes_or_no else 'There'} {verb} no {name} in the picture."


def _without(passage: str, absent: Sequence[Thing]) -> str:
    if not is_list(passage):
        start = sentences.ended_before(passage, absent[0].start)
        return "" if start and tag_words(start)[-2].tag.startswith("VB") else start  # "He is looking."
    lead, stop = passage[: len(passage) - len(passage.lstrip())], "." * passage.rstrip().endswith(".")
    entries = re.finditer(r"(?:(?! and )[^,;])+", passage.rstrip(". ").replace(" and ", ",    "))
    kept = [e[0].strip() for e in entries if not any(e.start() <= t.start < e.end() for t in absent)]
    return lead + ", ".join(filter(None, kept)) + stop if any(kept) else ""
