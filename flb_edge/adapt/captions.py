"""Anybody's caption, as the sentences that the evaluator reads."""

from flb_edge.decoding.text.sentences import split_sentences, without_controls
from flb_edge.errors import UsageError

MAX_CHARACTERS = 10_000


def tidy(text: str) -> str:
    spaced = " ".join(text.replace("\ufeff", "").split())  # first, since some control characters are spaces
    return " ".join(without_controls(spaced).encode(errors="ignore").decode().split())


def sentences_of(caption: str) -> list[str]:
    return [sentence for sentence in split_sentences(tidy(caption)) if sentence]


def check_caption(caption: str) -> None:
    if len(caption) > MAX_CHARACTERS:
        raise UsageError(f"the caption is too long: the limit is {MAX_CHARACTERS:,} characters")
    if not tidy(caption):
        raise UsageError("the caption is empty")
