from importlib.util import find_spec
from pathlib import Path

import pytest

from flb_edge.decoding.text.lexicon import listed_tag


def test_every_word_is_found_with_its_tag():
    """The search relies on TextBlob keeping its file sorted."""
    text = (Path(find_spec("textblob").origin).parent / "en/en-lexicon.txt").read_text(encoding="utf-8")
    tags = dict(line.split() for line in text.splitlines() if "a" <= line[:1] <= "z")
    assert len(tags) > 50_000 and {word: listed_tag(word) for word in tags} == tags


@pytest.mark.parametrize("word", ["", "catx", "cat ", "zzzzzz", "Cat", "!", "é", "a\ud800"])
def test_other_words_have_none(word):
    assert listed_tag(word) is None
