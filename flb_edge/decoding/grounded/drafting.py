"""Drafts, together with what the model thought at each of their tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from flb_edge.decoding.draft import Draft
from flb_edge.decoding.interface import Branch, Logits, Program, Rule, Sampling, Vocabulary
from flb_edge.decoding.text import sentences

LEAST_CHANCE = 0.002  # anything less likely counts as this
_COULD_END = 0.02  # the model's chance of a full stop, for a sentence to be cut there
_LONGEST_SENTENCE = 48  # tokens


@dataclass(frozen=True)
class Token:
    text: str
    start: int  # in its sentence as drafted
    id: int
    chance: float = 1.0  # before any boost
    could_end: bool = False  # the model might have ended the sentence instead
    instead_of: str | None = None  # the model's own favourite, where another token was chosen

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    def overlaps(self, start: int, end: int) -> bool:
        return start < self.end and self.start < end


@dataclass(frozen=True)
class Sentence:
    tokens: tuple[Token, ...]
    is_whole: bool  # the model ended it, and no limit did

    @property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)


class RecordedDraft:
    """Written a sentence at a time. `lead` is text already on the branch that its first sentence keeps."""

    def __init__(
        self, branch: Branch, vocabulary: Vocabulary, rule: Rule, sampling: Sampling, lead: str = ""
    ) -> None:
        self.has_ended = False
        self._vocabulary = vocabulary
        self._lead = [Token(lead, 0, vocabulary.encode_after(lead)[0])] if lead else []
        self._full_stop = vocabulary.encode_after(".")[0]
        self._steps: list[dict[int, float]] = []  # the chances of each step's likely tokens
        self._draft = Draft(
            [branch], vocabulary, partial(_recording, rule, self._steps), sampling, branch.room
        )

    @property
    def length(self) -> int:
        return len(self._draft.tokens)

    def support(self, token: int) -> float:
        """How close this draft came to writing the token, at any step."""
        return max((step.get(token, 0.0) for step in self._steps), default=0.0)

    def next_sentence(self) -> Program[Sentence]:
        passage = yield from self._draft.write_passage(limit=_LONGEST_SENTENCE)
        self.has_ended = passage.finish is not None
        tokens = list(self._lead) if passage.start == 0 else []
        offset, written = sum(len(token.text) for token in tokens), ""
        for place in range(passage.start, self.length):
            # Half a character waits for the token that completes it.
            text = self._vocabulary.decode(self._draft.tokens[passage.start : place + 1]).rstrip("\ufffd")
            if len(text) > len(passage.text):
                break
            tokens.append(self._token(place, text[len(written) :], offset + len(written)))
            written = text
        return Sentence(tuple(tokens), passage.finish == "stop" or sentences.ends_sentence(passage.text))

    def close(self) -> None:
        self._draft.close()

    def _token(self, place: int, text: str, start: int) -> Token:
        chosen, chances = self._draft.tokens[place], self._steps[place]
        favourite = max(chances, key=chances.__getitem__, default=chosen)
        displaced = sentences.without_controls(self._vocabulary.decode([favourite])).strip() or "(the end)"
        could_end = chances.get(self._full_stop, 0.0) >= _COULD_END
        chance = chances.get(chosen, LEAST_CHANCE)
        return Token(text, start, chosen, chance, could_end, None if favourite == chosen else displaced)


def dictation(vocabulary: Vocabulary, text: str) -> Rule:
    """Makes a draft write `text`, so that what the model thinks of it is recorded."""
    wanted = [*vocabulary.encode_after(text), vocabulary.end_tokens[0]]
    return lambda tokens, logits: np.where(
        np.arange(len(logits[0])) == wanted[len(tokens)], logits[0], -np.inf
    )


def _recording(
    rule: Rule, steps: list[dict[int, float]], tokens: Sequence[int], logits: Sequence[Logits]
) -> Logits:
    chances = np.exp(logits[0] - logits[0].max())
    chances /= chances.sum()
    likely = np.flatnonzero(chances > LEAST_CHANCE)
    steps[len(tokens) :] = [dict(zip(likely.tolist(), chances[likely].tolist(), strict=True))]
    return rule(tokens, logits)
