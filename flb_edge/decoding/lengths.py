"""What each `--length` asks the model, and when it has said enough."""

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
    effort: int  # tokens written, kept or not, after which grounded starts no new sentence
    characters: int = sys.maxsize

    def may_stop_after(self, sentences: list[str]) -> bool:
        """Whether the model may end the caption here of its own accord."""
        return len(sentences) >= self.min_sentences and len(" ".join(sentences).split()) >= 0.8 * self.words

    def is_met_by(self, sentences: list[str]) -> bool:
        enough_words = sum(len(sentence.split()) for sentence in sentences) >= self.words
        return len(sentences) >= (self.min_sentences if enough_words else self.max_sentences)


PLANS: dict[Length, LengthPlan] = {
    "short": LengthPlan("Write a caption for this photo.", 1, 1, 1, 80, 80),
    "medium": LengthPlan(PAPER_PROMPT, 2, 4, 40, 160, 100),
    "long": LengthPlan(PAPER_PROMPT, 2, 20, 120, 280, 215),
}
