"""Where sentences end, and how a model's Markdown becomes plain prose."""

import re
from difflib import SequenceMatcher
from itertools import accumulate

_END = re.compile(r"""[.!?…。！？।؟]["'”’)\]*_]*$""")
_END_WITHOUT_SPACE = ("。", "！", "？")
_ABBREVIATION = re.compile(
    r"(?:\b(?:Mr|Mrs|Ms|Dr|Prof|St|Mt|Jr|Sr|vs|approx|e\.g|i\.e)|\b[A-Z]\.[A-Z]|\b[A-Z][a-z]+ [A-Z])\.$"
)
_LIST_MARK = r"(?:[-*+•]|\d{1,2}[.)])"
_LEADING_MARKS = re.compile(rf"^(?:(?:{_LIST_MARK}|>)(?:\s+|$))+")
_LABEL = re.compile(r"^\*\*[^*]{1,60}(?:\*\*\s*:|:\*\*)\s*")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffd]")
_CLAUSE_END = re.compile(r"[,;] | (?=(?:with|while|that|which|who|as|in|on|at|near|under|behind|next to)\b)")
_LOOSE_ENDS = re.compile(
    r"(?:[\s,;:(-]+(?:a|an|the|and|or|but|of|in|on|at|to|by|for|from|with|is|are|has|that|which|its)\b)*"
    r"[\s,;:(-]*$"
)
_DANGLING = re.compile(r" (?:across|along|behind|beside|into|near|over|through|under)(?: an?| the)?$")


def ends_sentence(text: str) -> bool:
    text = text.strip()
    return bool(_END.search(text) and not _ABBREVIATION.search(text) and not re.fullmatch(r"\W*\d+\.", text))


def breaks_before(text: str, following: str) -> bool:
    """Whether a sentence or a line ends between `text` and the token `following`."""
    if not text.strip():
        return False
    if following.startswith("\n") or text.endswith("\n"):
        return True
    spaced = following[:1].isspace() or text[-1].isspace() or text.endswith(_END_WITHOUT_SPACE)
    return spaced and ends_sentence(text) and not _inside_quotes(text)


def _inside_quotes(text: str) -> bool:
    # An inch mark opens nothing, and a quotation that runs on for long was never going to close.
    return bool(re.search(r'(?:^|\s)["“][^"”]{0,80}$', text))


def without_controls(text: str) -> str:
    return _CONTROL.sub("", text)


def without_emphasis(text: str) -> str:
    """`text` with its layout, but without heading marks or bold type."""
    return re.sub(r"(?m)^( *)#{1,6} ", r"\1", without_controls(text)).replace("**", "")


def as_prose(text: str) -> str:
    """One line of Markdown as plain text. Headings, table rows and bare labels give nothing."""
    text = " ".join(without_controls(text).split())
    if text.startswith(("#", "|", "```")):
        return ""
    text = _LABEL.sub("", _LEADING_MARKS.sub("", text))
    text = re.sub(r"!?\[([^\]]*)\]\([^)]*\)", r"\1", text)
    text = " ".join(re.sub(r"[*`]|__", "", text).split())
    return text[0].upper() + text[1:] if re.search(r"\w", text) else ""


def closed(text: str) -> str:
    """An unfinished sentence, ended as well as it can be."""
    return text if ends_sentence(text) else (_LOOSE_ENDS.sub("", text) or text) + "."


def words(text: str) -> list[str]:
    return re.findall(r"\w+(?:['’-]\w+)*", text.lower())


def repeats(sentence: str, earlier: list[str], likeness: float = 0.9) -> bool:
    new = words(sentence)
    return any(SequenceMatcher(None, new, words(old)).ratio() >= likeness for old in earlier)


def can_end(text: str, words: int = 4) -> bool:
    """Whether a full stop here would leave a sentence that reads as whole."""
    in_a_list = re.search(r", (?!.*\b(?:and|or)\b)(?:\w+\W?){1,4}$", text)
    is_open = _inside_quotes(text) or text.count("(") > text.count(")") or _LOOSE_ENDS.sub("", text) != text
    return len(text.split()) >= words and not in_a_list and not is_open and not ends_sentence(text)


def split_sentences(prose: str) -> list[str]:
    found = [""]
    for word in re.findall(r"\s*\S+", prose):
        found += [""] * breaks_before(found[-1], word)
        found[-1] += word
    return [sentence.strip() for sentence in found]


def ended_before(sentence: str, character: int) -> str:
    """The sentence up to its last clause that ends before `character`, or nothing if none reads as whole."""
    starts = [
        sentence[: found.start()] for found in _CLAUSE_END.finditer(sentence) if found.start() < character
    ]
    return next((closed(start) for start in reversed(starts) if can_end(start)), "")


def within_limit(prose: str, characters: int) -> str:
    """The whole sentences that fit, or else the first one, ended after a clause or a word."""
    if len(prose) <= characters:
        return prose
    whole = list(accumulate(split_sentences(prose), "{} {}".format))
    if len(whole[0]) <= characters:
        return [text for text in whole if len(text) <= characters][-1]
    last_space = prose.rfind(" ", 0, characters)
    at_a_word = (
        closed(_DANGLING.sub("", prose[:last_space])) if last_space > 0 else prose[: characters - 1] + "."
    )
    return ended_before(prose, characters) or at_a_word
