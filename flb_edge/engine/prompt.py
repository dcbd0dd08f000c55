"""A conversation as the tokens and image chunks that the model reads."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby

from flb_edge.engine.projector import ImageChunk, Picture
from flb_edge.engine.templates import Markup, Piece
from flb_edge.engine.vocabulary import Vocabulary
from flb_edge.errors import InputError

Head = tuple[int | ImageChunk, ...]


@dataclass(frozen=True)
class Prompt:
    head: Head  # up to the last chunk: what all questions about a picture have in common
    tail: list[int]

    @classmethod
    def of(cls, pieces: Iterable[Piece], vocabulary: Vocabulary) -> "Prompt":
        items: list[int | ImageChunk] = []
        # Neighbouring text is tokenized as one string, as it was in training.
        for is_text, run in groupby(_flatten(pieces, vocabulary), key=lambda part: isinstance(part, str)):
            if is_text:
                items += vocabulary.encode("".join(map(str, run)))
            else:
                items += [part for part in run if not isinstance(part, str)]
        if items[:1] != vocabulary.first_tokens:
            items[:0] = vocabulary.first_tokens
        split = max((at + 1 for at, item in enumerate(items) if isinstance(item, ImageChunk)), default=0)
        return cls(tuple(items[:split]), [item for item in items[split:] if isinstance(item, int)])

    @property
    def cells(self) -> int:
        return count_cells(self.head) + len(self.tail)

    @property
    def token_ids(self) -> list[int]:
        """With 0 for each token of an image."""
        head = ([0] * item.cells if isinstance(item, ImageChunk) else [item] for item in self.head)
        return [*chain.from_iterable(head), *self.tail]

    def room_in(self, context: int) -> int:
        """How many tokens of an answer fit after this prompt."""
        if self.cells >= context:
            raise InputError(
                f"the prompt is too long: {self.cells} tokens with its images, and {context - 1} fit"
            )
        return context - self.cells


def count_cells(head: Head) -> int:
    return sum(item.cells if isinstance(item, ImageChunk) else 1 for item in head)


def runs(head: Head) -> Iterator[list[int] | ImageChunk]:
    """The head in the portions that the engine takes: a run of tokens, or one chunk."""
    tokens: list[int] = []
    for item in head:
        if isinstance(item, ImageChunk):
            yield from (tokens, item) if tokens else (item,)
            tokens = []
        else:
            tokens.append(item)


def _flatten(pieces: Iterable[Piece], vocabulary: Vocabulary) -> Iterator[str | int | ImageChunk]:
    for piece in pieces:
        if isinstance(piece, Markup):
            yield from vocabulary.split_markup(piece.text)
        elif isinstance(piece, Picture):
            yield from piece.parts
        else:
            yield piece
