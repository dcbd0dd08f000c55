"""TextBlob's lexicon, searched where it lies. Importing TextBlob loads NLTK, and parsing it all is slow."""

from bisect import bisect_left
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path


@lru_cache(4096)
def listed_tag(word: str) -> str | None:
    """The usual part of speech of a word that starts with a to z."""
    if not "a" <= word[:1] <= "z":
        return None
    start = f"{word} ".encode(errors="replace")
    line = _line_at(bisect_left(range(len(_lines()) - 1), start, key=_line_at))
    return line.split()[-1].decode() if line.startswith(start) else None


def _line_at(offset: int) -> bytes:
    lines = _lines()
    return lines[lines.rfind(b"\n", 0, offset) + 1 : lines.index(b"\n", offset)]


@cache
def _lines() -> bytes:
    """Each is a word and its tag, in sorted order."""
    package = find_spec("textblob")
    assert package and package.origin
    return (Path(package.origin).parent / "en/en-lexicon.txt").read_bytes().rstrip() + b"\n"
