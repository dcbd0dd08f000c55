"""What can be held against a sentence from its wording alone."""

import re
from collections.abc import Sequence

from flb_edge.decoding import sentences
from flb_edge.decoding.nouns import lexicon, singular

_GUESS = re.compile(
    r"\b(?:likely|possibly|probably|perhaps|might|may be|could be|suggest\w*|indicat\w*|impl[yi]\w*)\b"
)
_DENIAL = re.compile(
    r"(?i)\b(?:no|not|none|nobody|nothing|neither|without|devoid|lacks?|absen\w+)\b|n['’]t\b"
)
_CHATTER = re.compile(r"(?i)\b(?:here is|here's|description|as follows|I can|I am|we can see|you)\b|:")
_READING = re.compile(r"""(?:(?<=\s["“])|(?<=\s')(?=\w))[^"”']+|\d[\d:.,]*""")
_CONTENT_TAGS = ("NN", "JJ", "VB", "CD")
_EMPTY_WORDS = {
    *(
        "is",
        "are",
        "be",
        "has",
        "have",
        "appear",
        "seem",
        "show",
        "depict",
        "feature",
        "seen",
        "visible",
        "taken",
    ),
    *("image", "photo", "photograph", "picture", "scene", "position", "positioned", "placed", "located"),
    *("other", "several", "few", "various", "overall", "main"),
}


def guess_at(text: str) -> int | None:
    """Where the sentence starts to speculate, or to talk to the reader."""
    return min(
        (match.start() for pattern in (_GUESS, _CHATTER) if (match := pattern.search(text))), default=None
    )


def denial_at(text: str) -> int | None:
    match = _DENIAL.search(text)
    return match.start() if match else None


def readings(text: str) -> list[tuple[int, int]]:
    """The spans that claim to read something off the picture: quotations and figures."""
    return [match.span() for match in _READING.finditer(text)]


def adds_little(sentence: str, earlier: Sequence[str]) -> bool:
    """Whether it says next to nothing that has not been said about its subject."""
    content = _content_words(sentence)
    subject = _content_words(sentence[subject_at(sentence) :].partition(" ")[0])
    known = [words for words in map(_content_words, earlier) if subject <= words]
    new = content.difference(*known)
    is_thin = len(content) < 2 and not subject and bool(re.match("Th", sentence))  # "The image is clear."
    return (
        is_thin or len(new) < max(1, 0.3 * len(content)) or sentences.repeats(sentence, list(earlier), 0.75)
    )


def echo_at(text: str, earlier: Sequence[str], length: int = 6) -> int | None:
    """Where the last few words start, if they have been written before."""
    found = list(re.finditer(r"\S+", text))[-length:]
    run = " ".join(word[0] for word in found).lower()
    if len(found) < length or len(_content_words(run)) < 2:
        return None
    start = found[0].start()
    return start if any(run in before.lower() for before in (*earlier, text[:start])) else None


def stutter_at(text: str) -> int | None:
    """Where the last word starts, if it came just before, or is a noun that came twice already."""
    *earlier, last = [singular(word) for word in sentences.words(text)] or [""]
    is_doubled = earlier[-1:] == [last] and len(last) > 3  # a shorter one may be the start of another word
    is_stutter = is_doubled or (lexicon().get(last) == "NN" and earlier.count(last) > 1)
    return text.rfind(" ") + 1 if is_stutter else None


def is_fragment(sentence: str, min_words: int) -> bool:
    return len(sentence.split()) < min_words or not _content_words(sentence) or sentence.endswith(",.")


def subject_at(text: str) -> int:
    """Where the first word with any content starts."""
    words = re.finditer(r"\w+", text)
    return next((w.start() for w in words if lexicon().get(w[0].lower(), "NN").startswith(("NN", "JJ"))), 0)


def _content_words(text: str) -> set[str]:
    words = (word for word in sentences.words(text) if lexicon().get(word, "NN").startswith(_CONTENT_TAGS))
    return {singular(word) for word in words if word not in _EMPTY_WORDS} - _EMPTY_WORDS
