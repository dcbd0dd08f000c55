"""Finds the things that an English sentence names, in open vocabulary.

The tags come from TextBlob's lexicon and our own rules, since its tagger misses 354 of 8,373 nouns in drafted
sentences where these miss 224 (`python -m benchmarks tagger`).
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from flb_edge.decoding.text.lexicon import listed_tag

_WORD = re.compile(
    r"""["“][^"”]*(?:["”]|$)|(?<!\S)'\w[^']*'|\d+(?:[.:,/]\d+)+|[^\W_]+(?:-[^\W_]+)*|['’]s\b|\S"""
)  # a quotation is one word, and so are "0.2" and "12:30"
_NOUNS = ("NN", "NNS")
_MODIFIERS = ("JJ", "JJR", "JJS", "VBN", "VBG")
_VERBS = ("VB", "VBP", "VBZ", "VBD", "MD")
_DETERMINERS = ("DT", "CD", "PRP$", "POS")
_PLACES = ("of", "on", "in", "with", "among", "under", "by")  # no verb follows these
_SINGULAR = ("a", "an", "one", "another", "each", "this")
_BE_AND_HAVE = ("is", "are", "be", "has", "have", "appear", "look", "seem")
_LOOKS = (  # the lexicon takes some for nouns
    *("round", "square", "rectangular", "oval", "plain", "smooth", "grayscale", "red", "green", "blue"),
    *("yellow", "purple", "pink", "brown", "black", "white", "gray", "grey", "beige", "tan"),
    *("silver", "gold"),
)
_VAGUE = (
    *("several", "few", "many", "other", "various", "multiple", "numerous", "same", "different", "main"),
    *("first", "second", "third", "small", "large", "big", "little"),
)
_PLURAL_ENDINGS = (  # the first that leaves a word of the lexicon counts
    *(("(?<=ea|el|al|ol|oa|ar|oo)ves", "f"), ("(?<=kni)ves", "fe"), ("(?<=..)ies", "y"), ("s", "")),
    *(("es", ""), ("men", "man"), ("children", "child"), ("people", "person"), ("feet", "foot")),
    *(("mice", "mouse"), ("geese", "goose"), ("teeth", "tooth")),
)
_ONLY_PLURAL = (
    *("clothes", "jeans", "pants", "shorts", "trousers", "sunglasses", "goggles", "scissors", "woods"),
)
_PRONOUNS = ("that", "this", "each", "one", "all", "both")  # determiners that a verb may follow
_AFTER_A_NOUN = ("light", "frame", "top", "camera", "lot")
_ABSTRACT = re.compile(r"(?<!har)ness$|ility$|ency$|istic$|ism$|\w{3}ation$")


@dataclass(frozen=True)
class Word:
    text: str  # in lower case
    tag: str  # its part of speech, as in the Penn Treebank
    start: int
    end: int
    is_capitalized: bool


@dataclass(frozen=True)
class Thing:
    phrase: str  # the name, after its adjective if it has one
    name: str  # one noun, or several as in "tennis ball"
    noun: str  # the last of them, in the singular
    start: int
    end: int


@cache
def _not_things() -> frozenset[str]:
    text = Path(__file__).with_name("not_things.txt").read_text(encoding="utf-8")
    return frozenset(re.sub("#.*", "", text).split())


def singular(name: str) -> str:
    """Of a word, or of a name such as "wine glasses"."""
    start, space, word = name.rpartition(" ")
    return start + space + _singular(word)


def _singular(word: str) -> str:
    if word in _ONLY_PLURAL or listed_tag(word) not in ("NNS", "VBZ", None):
        return word
    forms = (re.sub(f"{plural}$", single, word) for plural, single in _PLURAL_ENDINGS)
    known = (form for form in forms if form != word and listed_tag(form))
    return next(known, re.sub("(?<=[^sui])s$", "", word))


def tag_words(sentence: str) -> list[Word]:
    found = list(_WORD.finditer(sentence))
    tags = _tag([match[0].lower() for match in found])
    return [Word(m[0].lower(), tag, *m.span(), m[0][0].isupper()) for m, tag in zip(found, tags, strict=True)]


def find_things(sentence: str) -> list[Thing]:
    return things_among(tag_words(sentence))


def things_among(tagged: Sequence[Word]) -> list[Thing]:
    words = [word.text for word in tagged]
    tags = ["NNP" if word.is_capitalized and index else word.tag for index, word in enumerate(tagged)]
    is_thing = [tag in _NOUNS and _can_be_seen(singular(word)) for word, tag in zip(words, tags, strict=True)]
    for index in range(1, len(words)):  # "light" alone is no thing, but a street light is
        is_thing[index] |= singular(words[index]) in _AFTER_A_NOUN and tags[index - 1] == "NN"
    things = []
    for last in range(len(words)):
        if not is_thing[last] or (tags[last] == "NN" and any(is_thing[last + 1 : last + 2])):
            continue
        first = last
        while first and tags[first - 1] == "NN":
            first -= 1
        start = first - (first > 0 and tags[first - 1] == "JJ" and words[first - 1] not in _VAGUE)
        phrase, name = (" ".join(words[index : last + 1]) for index in (start, first))
        things.append(Thing(phrase, name, singular(words[last]), tagged[first].start, tagged[last].end))
    return things


def _can_be_seen(noun: str) -> bool:
    return noun not in _not_things() and not _ABSTRACT.search(noun)


def _tag(words: list[str]) -> list[str]:
    """The usual tags, corrected where the neighbours leave little doubt."""
    tags = [_usual_tag(word) for word in words] + [".", "."]
    opener = None  # the determiner of the noun phrase in hand
    for index, word in enumerate(words):
        tags[index] = tag = "VB" if word in _BE_AND_HAVE else _in_context(words, tags, index, opener)
        opener = word if tag in _DETERMINERS else opener if tag in (*_NOUNS, *_MODIFIERS, ",") else None
    return tags[: len(words)]


def _in_context(words: list[str], tags: list[str], index: int, opener: str | None) -> str:
    before, tag, after = tags[index - 1], tags[index], tags[index + 1]
    previous = words[index - 1] if index else ""
    if tag in ("NNS", "VBZ") and before == "NN":  # "a man rides", but "the tennis balls are"
        has_other_verb = after in _VERBS or any(earlier in _VERBS for earlier in tags[:index])
        is_noun = after in _VERBS if tag == "VBZ" else has_other_verb or opener is None
        return "NNS" if is_noun and opener not in _SINGULAR else "VBZ"
    if tag in ("VB", "VBP", "VBZ"):  # "a sink", "a teddy bear", "a toilet, sink, and bath"
        modified = before in (*_DETERMINERS, "JJ") and previous not in _PRONOUNS
        listed = before in (",", "CC") and after in (",", ".", "CC") and set(_NOUNS) & set(tags[:index])
        ends_a_compound = before == "NN" and opener and after not in _DETERMINERS
        if modified or listed or ends_a_compound or (tag == "VBZ" and previous in _PLACES):
            return "NNS" if tag == "VBZ" else "NN"
    if tag == "NN" and before in _NOUNS and after in ("DT", "PRP", "PRP$"):  # "men loading a van"
        return "VBG"
    if tag == "JJ" and previous in ("a", "an") and words[index] not in _VAGUE:  # "a remote"
        following = tags[index + 2] if after in (",", "CC") else after
        return "JJ" if following in (*_NOUNS, *_MODIFIERS, "VB", "RB") else "NN"
    return tag


def _usual_tag(word: str) -> str:
    if word in ("'s", "’s"):
        return "POS"
    if not word[0].isalpha():
        return "CD" if word[0].isdigit() else "," if word == "," else "."
    if word in _LOOKS:
        return "JJ"
    endings = (("ly", "RB"), ("ed", "VBN"), ("ing", "VBG"), ("ish", "JJ"), ("s", "NNS"), ("", "NN"))
    guess = "JJ" if re.search(r"\w\w-", word) else next(tag for end, tag in endings if word.endswith(end))
    tag = listed_tag(word) or guess
    return "NN" if tag in ("NNP", "FW") else tag
