"""What each `--length` asks the model in the unchecked methods, and when it has said enough."""

import sys
from dataclasses import dataclass

from flb_edge.options import Length

PAPER_PROMPT = "Please describe this image in detail."


@dataclass(frozen=True)
class LengthPlan:
    prompt: str
    min_sentences: int
    max_sentences: int
    words: int  # the sentence that reaches this many is the last
    max_tokens: int
    characters: int = sys.maxsize

    def is_met_by(self, sentences: list[str]) -> bool:
        enough_words = sum(len(sentence.split()) for sentence in sentences) >= self.words
        return len(sentences) >= (self.min_sentences if enough_words else self.max_sentences)


PLANS: dict[Length, LengthPlan] = {
    "short": LengthPlan("Write a caption for this photo.", 1, 1, 1, 80),
    "medium": LengthPlan(PAPER_PROMPT, 2, 4, 40, 160),
    "long": LengthPlan(PAPER_PROMPT, 2, 20, 120, 280),
}
