"""What a sentence claims, word by word, and what to ask the model about each claim."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from flb_edge.decoding.text.nouns import Thing, Word, singular, tag_words, things_among

Kind = Literal["thing", "attribute", "count", "action", "relation", "abstraction", "name", "reading"]
_NEGATIONS = ("no", "not", "without", "nor", "neither", "t")  # the last as in "isn't"
_COPULAS = ("is", "are", "be", "has", "have", "appear", "appears", "seem", "seems", "look", "looks", "being")
_JOINERS = (",", "CC")


@dataclass(frozen=True)
class Claim:
    kind: Kind
    start: int
    end: int
    key: str  # the same wherever the same thing is said
    subject: str | None = None  # what the model is asked whether it sees
    is_denied: bool = False  # as the shirt is in "a man without a shirt"
    optional: tuple[int, int] | None = None  # the words that the sentence can do without, with this one
    thing: Thing | None = None


@lru_cache(256)  # a sentence is weighed again after every answer
def find_claims(sentence: str) -> tuple[Claim, ...]:
    words = tag_words(sentence)
    things = things_among(words)
    claims = [Claim("thing", thing.start, thing.end, thing.noun, thing.name, thing=thing) for thing in things]
    for index, word in enumerate(words):
        if not _thing_at(word, things) and (kind := _kind(words, index)):
            claims.append(_claim_about(kind, words, index, things))
    denied = set(_denied(words))
    return tuple(sorted((replace(c, is_denied=c.start in denied) for c in claims), key=lambda c: c.start))


def _thing_at(word: Word, things: Sequence[Thing]) -> Thing | None:
    return next((thing for thing in things if thing.start <= word.start < thing.end), None)


def _claim_about(kind: Kind, words: Sequence[Word], index: int, things: Sequence[Thing]) -> Claim:
    word = words[index]
    claim = Claim(kind, word.start, word.end, singular(word.text))
    if word.text in ("someone", "somebody"):
        return replace(claim, kind="thing", subject="person")
    if kind not in ("attribute", "count", "name"):
        return claim
    head, optional = _modified(words, index)
    subject = next((thing for thing in things if thing.start < word.start), None)
    owner = _thing_at(head, things) if head else subject  # as in "the car is red"
    if owner and kind != "name":
        claim = replace(claim, key=f"{word.text} {owner.noun}", subject=f"{word.text} {owner.name}")
    # Without its adjective, "a cup with a white background" would end by saying nothing.
    return replace(claim, optional=optional) if owner or not subject else claim


def _kind(words: Sequence[Word], index: int) -> Kind | None:
    word = words[index]
    if word.text.isdigit() and (head := _modified(words, index)[0]) and head.tag == "NNS":
        return "count"
    if re.match(r"""["“'].|\d""", word.text) and word.tag != "POS":
        return "reading"
    if word.is_capitalized and index:
        return "name"
    if word.text in (*_COPULAS, *_NEGATIONS, "of"):
        return None
    kinds: dict[str, Kind] = {
        "CD": "count",
        "JJ": "attribute",
        "VB": "action",
        "NN": "abstraction",
        "IN": "relation",
    }
    return kinds.get(word.tag[:2])


def _modified(words: Sequence[Word], index: int) -> tuple[Word | None, tuple[int, int] | None]:
    """The noun that a word stands before, and the run of such words, as "black and yellow" before "suit"."""

    def modifies(at: int) -> bool:
        word = words[at]
        return word.tag.startswith(("JJ", "RB")) or (word.is_capitalized and at > 0)

    def joins(at: int) -> bool:
        following = next((i for i in range(at, len(words)) if words[i].tag not in _JOINERS), at)
        return words[at].tag in _JOINERS and modifies(following)

    first, after = index, index + 1
    while after < len(words) and (modifies(after) or joins(after)):
        after += 1
    if after == len(words) or not words[after].tag.startswith("NN"):
        return None, None
    if words[index].tag == "CD":
        is_spare = words[index - 1].tag == "IN" and words[after].tag == "NNS"  # not in "a man and two women"
        return words[after], (words[index].start, words[index].end) if is_spare else None
    while first and (modifies(first - 1) or words[first - 1].tag in _JOINERS):
        first -= 1
    while words[first].tag in _JOINERS:
        first += 1
    return words[after], (words[first].start, words[after - 1].end)


def _denied(words: Sequence[Word]) -> Iterator[int]:
    """Where each word starts that a negation reaches: to the end of its noun phrase, and any after "or"."""
    is_denied = False
    for word, previous in zip(words[1:], words, strict=False):
        ends_phrase = previous.tag.startswith("NN") and not word.tag.startswith("NN") and word.text != "or"
        is_denied = previous.text in _NEGATIONS or (is_denied and not ends_phrase and word.tag != ",")
        if is_denied:
            yield word.start
