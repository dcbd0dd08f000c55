"""Rebuilds the table of similar words that stands in for spaCy in the AMBER scorer.

    pip install spacy && python -m spacy download en_core_web_lg
    python -m benchmarks amber_similarity AMBER/data/relation.json

The official scorer treats two words as the same if spaCy's similarity is above 0.8. Both words always
come from relation.json, so every such pair can be listed once.
"""

import json
import sys
from importlib import import_module
from itertools import combinations
from pathlib import Path

TABLE = Path(__file__).parents[1] / "flb_edge/evaluation/scorers/amber_similar.json"


def main(relation: str, model: str = "en_core_web_lg") -> None:
    associates = json.loads(Path(relation).read_bytes())
    language = import_module("spacy").load(model)
    words = sorted({*associates, *(word for words in associates.values() for word in words)})
    texts = [text for text in map(language.make_doc, words) if text.vector_norm]
    pairs = [f"{a}/{b}" for a, b in combinations(texts, 2) if a.similarity(b) > 0.8]
    source = f"spaCy en_{language.meta['name']} {language.meta['version']}, similarity above 0.8"
    TABLE.write_text(json.dumps({"source": source, "pairs": pairs}, indent=0) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
