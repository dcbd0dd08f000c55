"""Beam search for whole captions: a beam ends where the usual writing would have ended it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np

from flb_edge.decoding.draft import Draft
from flb_edge.decoding.interface import Branch, Draw, Logits, Program, Read, Rule, Sampling, Vocabulary
from flb_edge.decoding.rules.contrast import log_softmax
from flb_edge.decoding.text.lengths import LengthPlan
from flb_edge.decoding.text.sentences import breaks_before, split_sentences
from flb_edge.decoding.writing import Written, write_answer, write_caption
from flb_edge.errors import InputError


@dataclass(frozen=True)
class Beam:
    tokens: tuple[int, ...]
    log_probability: float


@dataclass(frozen=True)
class BeamSearch:
    vocabulary: Vocabulary
    rule: Rule
    plan: LengthPlan
    width: int
    max_tokens: int
    is_answer: bool  # to a user's own prompt

    def run(self, root: Branch) -> Program[list[tuple[Beam, Written]]]:
        """Up to `width` different texts, from the likeliest for each token down. `root` is closed after."""
        limit = min(self.max_tokens, root.room)
        live, finished = {Beam((), 0.0): root}, dict[str, tuple[Beam, Written]]()
        with ExitStack() as stack:
            stack.enter_context(closing(root))
            while live:
                rows = yield Read(list(live.values()))
                survivors: list[tuple[Beam, Beam]] = []
                for parent, child in self._candidates(list(live), rows):
                    if len(survivors) + len(finished) == self.width:
                        break
                    try:
                        written = self._ending(child.tokens, limit)
                    except InputError:  # it ends with no words, or too few
                        continue
                    if written is None:
                        survivors.append((parent, child))
                    else:  # the token that merely showed a sentence to be over is no part of the text
                        is_own = self.vocabulary.is_end(child.tokens[-1]) or len(child.tokens) == limit
                        finished.setdefault(written.text, (child if is_own else parent, written))
                live = _grown(live, survivors, stack)
        if not finished:
            raise InputError("the model wrote no words; try more tokens or another model")
        return sorted(finished.values(), key=lambda each: -each[0].log_probability / len(each[0].tokens))

    def _candidates(self, beams: Sequence[Beam], rows: Sequence[Logits]) -> Iterator[tuple[Beam, Beam]]:
        """Each beam with each of its likeliest next tokens, best first."""
        found, rank = [], -2 * self.width - 1  # twice as many as go on, since some will end
        for beam, logits in zip(beams, rows, strict=True):
            chances = log_softmax(self.rule(beam.tokens, [logits]))
            floor = np.partition(chances, rank)[rank]
            found += [
                (beam, Beam((*beam.tokens, int(token)), beam.log_probability + float(chances[token])))
                for token in np.flatnonzero(chances > floor)
            ]
        yield from sorted(found, key=lambda pair: -pair[1].log_probability)

    def _ending(self, tokens: Sequence[int], limit: int) -> Written | None:
        """What the usual writing makes of these tokens, or None if it would go on."""
        before, last = self.vocabulary.decode(tokens[:-1]), self.vocabulary.decode(tokens[-1:])
        is_end = self.vocabulary.is_end(tokens[-1])
        if not (is_end or len(tokens) == limit or breaks_before(before, last)):
            return None
        write = write_answer if self.is_answer else write_caption
        program = write(Draft([], self.vocabulary, self.rule, Sampling(), limit), self.plan)
        try:
            request = next(program)
            for token in tokens:
                request = program.send(token)
                while not isinstance(request, Draw):
                    request = next(program)
        except StopIteration as end:
            written: Written = end.value
            is_early = is_end and not self.is_answer
            if is_early and len(split_sentences(before)) < self.plan.min_sentences:
                raise InputError("too few sentences") from None
            return written
        return None


def _grown(
    live: dict[Beam, Branch], survivors: Sequence[tuple[Beam, Beam]], stack: ExitStack
) -> dict[Beam, Branch]:
    """A beam's first child takes over its branch, where the others then find their common start."""
    unclaimed = dict(live)
    grown = {
        child: unclaimed.pop(parent)
        if parent in unclaimed
        else stack.enter_context(closing(live[parent].fork()))
        for parent, child in survivors
    }
    for beam, branch in grown.items():
        branch.extend(beam.tokens[-1:])
    for branch in unclaimed.values():
        branch.close()
    return grown
