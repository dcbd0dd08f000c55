"""Which things a prompt takes for granted, and which things an answer says are in the picture."""

import re
from dataclasses import dataclass

from flb_edge.decoding.grounded.claims import find_claims
from flb_edge.decoding.grounded.presence import is_person
from flb_edge.decoding.text import sentences
from flb_edge.decoding.text.nouns import Thing, Word, tag_words

_QUESTION_CHARACTERS = 400  # a longer prompt is a list of rules, about things that may or may not turn up
_DEFINITE = ("the", "this", "that", "these", "those", "his", "her", "their")
_ASKS_TO_READ = re.compile(
    r"(?i)\b(?:read|says?|written|printed|transcri\w+|ocr|spell|translate|"
    r"headline|(?:the|all|any|what) text)\b"
)
_ASKS_WHAT_IS_THERE = re.compile(r"(?i)\b(?:list|label|tag|keyword|object|thing|item|see|what is|what's)s?\b")
_ASKS_ABOUT = re.compile(
    r"(?i).*\?$|(?:please )?(?:describe|identify|tell me about)(?: (?!in |with |as )\S+)+"
)
_SUPPOSES = re.compile(r"(?i)\b(?:can|could|would|should|will|may|might|if|typically|usually|often)\b")
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")
_NTH_PICTURE = re.compile(
    rf"(?i)\b({'|'.join(_ORDINALS)}|next) (?:image|frame|picture|photo)\b|\b(?:image|frame) #?(\d{{1,3}})\b"
)


@dataclass(frozen=True)
class Question:
    text: str

    @property
    def is_short(self) -> bool:
        return len(self.text) <= _QUESTION_CHARACTERS

    @property
    def asks_to_read(self) -> bool:
        """The answer's words are then the picture's own, and name nothing that need be in it."""
        return self.is_short and bool(_ASKS_TO_READ.search(self.text))

    @property
    def is_yes_or_no(self) -> bool:
        return bool(re.match(r"(?i)\s*(?:is|are|does|do|has|have|was|were)\b", self.text))

    @property
    def premises(self) -> list[Thing]:
        """The person, in "What is the person doing?". Only the first sentence with any such thing counts."""
        for sentence in sentences.split_sentences(self.text) if self.is_short else []:
            words = tag_words(sentence)
            definite = [thing for thing in _named(sentence) if _determiner(thing, words) in _DEFINITE]
            # An instruction also has things that are in no picture: "Write it in the active voice".
            about = _ASKS_ABOUT.match(sentence)
            if things := [t for t in definite if is_person(t.name) or (about and t.start < about.end())]:
                return things
        return []

    def asserted(self, passage: str, is_label: bool = False) -> list[Thing]:
        """Not what the passage only supposes, or says of a kind in general, as in "Bears eat fish"."""
        if not re.search(r"\b[a-z]{5}", passage):  # in a title, a capital does not make a name
            passage = re.sub("[A-Z]", lambda capital: capital[0].lower(), passage)
        things, words = _named(passage), tag_words(passage)
        if re.match(r"(?i)\W*(?:yes|no|\d+\W*$)\b", passage):  # the question itself was the check
            asked = {thing.noun for thing in _named(self.text)}
            things = [thing for thing in things if thing.noun not in asked]
        if is_label or (is_list(passage) and _ASKS_WHAT_IS_THERE.search(self.text)):
            return things
        is_supposed = bool(_SUPPOSES.search(re.sub(r"(?i)\bcan (?:be seen|see)\b", "", passage)))
        return [t for t in things if is_person(t.name) or (_determiner(t, words) and not is_supposed)]


def is_list(passage: str) -> bool:
    """Or one entry of a list, or a bare name."""
    return all(len(entry.split()) <= 3 for entry in re.split(r",|;| and ", sentences.as_prose(passage)))


def names_a_missing_picture(passage: str, pictures: int) -> bool:
    for ordinal, number in _NTH_PICTURE.findall(passage):
        word = ordinal.lower().replace("next", "second")
        if (_ORDINALS.index(word) + 1 if word else int(number)) > pictures:
            return True
    return False


def _named(text: str) -> list[Thing]:
    return [claim.thing for claim in find_claims(text) if claim.thing and not claim.is_denied]


def _determiner(thing: Thing, words: list[Word]) -> str | None:
    before = (
        w for w in reversed(words) if w.start < thing.start and not w.tag.startswith(("JJ", "VBG", "VBN"))
    )
    word = next(before, None)
    return word.text if word and (word.tag in ("DT", "CD", "PRP$") or word.text in _DEFINITE) else None
