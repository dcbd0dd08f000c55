"""Writes one sentence at a time on a branch, and can take any of it back."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from flb_edge.caption import Piece
from flb_edge.decoding import sentences
from flb_edge.decoding.contrast import log_softmax
from flb_edge.decoding.steps import Branch, Draw, Logits, Program, Rule, Sampling, Vocabulary

_COULD_END = 0.005  # the model's chance of a full stop, for a sentence to be cut there


@dataclass(frozen=True)
class Stroke:
    """A token, and what the model thought just before it."""

    token: int
    chance: float = 1.0
    favourite: int | None = None  # what it would have written unboosted, if that is something else
    could_end: bool = False


class Pen:
    def __init__(self, branch: Branch, vocabulary: Vocabulary, rule: Rule, sampling: Sampling) -> None:
        self.strokes: list[Stroke] = []  # of the sentence in hand
        self.ahead: Stroke | None = None  # the token that showed that it had ended
        self.drawn = 0
        self._branch, self._vocabulary, self._rule, self._sampling = branch, vocabulary, rule, sampling
        self._kept: list[int] = []
        self._full_stop = vocabulary.encode_after(".")[0]

    @property
    def tokens(self) -> tuple[int, ...]:
        return tuple(stroke.token for stroke in self.strokes)

    def is_full(self, cap: int) -> bool:
        return len(self._kept) + len(self.strokes) >= cap or self._branch.room <= 1

    def text(self, strokes: int | None = None) -> str:
        return self._vocabulary.decode(self.tokens[:strokes])

    def put(self, text: str) -> None:
        for token in self._vocabulary.encode_after(text):
            self._add(Stroke(token))

    def draw(self, avoid: Collection[int]) -> Program[bool]:
        """Add a token. False if the sentence, the line or the answer has ended instead."""
        if self.ahead is None or self.ahead.token in avoid:
            self.ahead = yield from self._next_stroke(avoid)
        piece = self._vocabulary.decode([self.ahead.token])
        if self.wants_to_stop or sentences.breaks_before(self.text(), piece):
            return False
        if "\n" in piece:  # some vocabularies join a full stop and a line break in one token
            self.put(piece.partition("\n")[0].rstrip() if self.strokes else "")
            return False
        self._add(self.ahead)
        return True

    @property
    def wants_to_stop(self) -> bool:
        return self.ahead is not None and self.ahead.token in self._vocabulary.end_tokens

    def stroke_at(self, character: int) -> int:
        count = len(self.strokes)
        return next((index for index in range(count) if len(self.text(index + 1)) > character), count)

    def end_before(self, character: int) -> bool:
        """End the sentence at the last place before `character` where the model might have ended it."""
        for count in reversed(range(min(self.stroke_at(character) + 1, len(self.strokes)))):
            if self.strokes[count].could_end and sentences.can_end(self.text(count)):
                self.take_back(count)
                self.put(".")
                return True
        return False

    def pieces(self, sentence: str) -> list[Piece]:
        """`sentence`, which is the text in hand tidied up, split round the tokens that the boost changed."""
        pieces, end, shift = [], 0, len(self.text()) - len(self.text().lstrip()) - sentence.startswith(" ")
        for index, stroke in enumerate(self.strokes):
            if stroke.favourite is not None:
                start, stop = (max(end, len(self.text(count)) - shift) for count in (index, index + 1))
                instead_of = sentences.without_controls(self._vocabulary.decode([stroke.favourite])).strip()
                pieces += [Piece(sentence[end:start]), Piece(sentence[start:stop], instead_of or "(the end)")]
                end = stop
        return [piece for piece in (*pieces, Piece(sentence[end:])) if piece.text]

    def take_back(self, to: int = 0) -> None:
        self._branch.rewind(len(self.strokes) - to)
        del self.strokes[to:]
        self.ahead = None

    def keep(self) -> None:
        self._kept += self.tokens
        self.strokes = []

    def close(self) -> None:
        self._branch.close()

    def _add(self, stroke: Stroke) -> None:
        self.strokes.append(stroke)
        self._branch.extend([stroke.token])
        self.ahead = None

    def _next_stroke(self, avoid: Collection[int]) -> Program[Stroke]:
        seen: list[Logits] = []
        token = yield Draw([self._branch], partial(self._adjust, avoid, seen), self._sampling)
        self.drawn += 1
        chances = np.exp(log_softmax(seen[0]))
        favourite, could_end = int(chances.argmax()), bool(chances[self._full_stop] >= _COULD_END)
        return Stroke(token, float(chances[token]), None if favourite == token else favourite, could_end)

    def _adjust(self, avoid: Collection[int], seen: list[Logits], logits: Sequence[Logits]) -> Logits:
        own = logits[0].copy()
        own[list(avoid)] = own.min() - 100  # before the cut-off, which could otherwise leave no token
        seen.append(own)
        return self._rule([*self._kept, *self.tokens], [own])
