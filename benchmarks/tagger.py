"""Our part-of-speech rules beside TextBlob's own tagger. It needs spaCy and en_core_web_sm, as the reference.

The sentences are the default model's drafts. Names and hyphenated words are left out.
"""

import json
import re

import spacy
from textblob.en.taggers import PatternTagger

from benchmarks.common import RESULTS, publish
from flb_edge.decoding.text.nouns import tag_words
from flb_edge.store.catalogue import DEFAULT_MODEL


def textblob_tags(sentence: str) -> dict[int, str]:
    tags, end = {}, 0
    for word, tag in PatternTagger().tag(sentence):
        if (start := sentence.find(word, end)) >= 0:
            tags[start], end = tag, start + len(word)
    return tags


def main() -> None:
    rows = (RESULTS / "calibration" / f"{DEFAULT_MODEL}.jsonl").read_text(encoding="utf-8").splitlines()
    sentences = sorted({json.loads(row)["text"].strip() for row in rows})
    errors = {name: {"nouns missed": 0, "other words taken for nouns": 0} for name in ("ours", "textblob")}
    nouns = 0
    for parsed in spacy.load("en_core_web_sm").pipe(sentences):
        plain = {match.start() for match in re.finditer(r"(?<![\w'’-])[A-Za-z]+(?![\w'’-])", parsed.text)}
        ours = {word.start: word.tag for word in tag_words(parsed.text)}
        theirs = textblob_tags(parsed.text)
        for token in parsed:
            if token.idx in plain & ours.keys() & theirs.keys() and not token.tag_.startswith("NNP"):
                nouns += (is_noun := token.tag_.startswith("NN"))
                for name, tags in (("ours", ours), ("textblob", theirs)):
                    if tags[token.idx].startswith("NN") != is_noun:
                        errors[name]["nouns missed" if is_noun else "other words taken for nouns"] += 1
    publish("tagger", {"sentences": len(sentences), "nouns": nouns, **errors})


if __name__ == "__main__":
    main()
