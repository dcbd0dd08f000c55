"""An arm is one way of decoding in an experiment, such as flb-sampled or flb-nouns-greedy."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, cast, get_args

import numpy as np
from numpy.typing import NDArray

from flb_edge.decoding.interface import History, ImageContext, Logits, Program, Rule, Vocabulary
from flb_edge.decoding.methods import describe, rule_for, start_draft
from flb_edge.decoding.rules.boost import BoostRule
from flb_edge.decoding.rules.contrast import log_softmax
from flb_edge.decoding.text.lengths import PAPER_PROMPT
from flb_edge.decoding.text.lexicon import listed_tag
from flb_edge.errors import UsageError
from flb_edge.options import UNTUNED, CaptionOptions, Method, Profile

BASELINE = "plain-greedy"
_BOOST = ("gamma", "lam", "beta")
ABLATIONS = ("flb-nouns", "flb-the")


@dataclass(frozen=True)
class Answer:
    text: str
    tokens: int
    entropy: list[float]  # of the model's own distribution at the start of each word, in nats
    stepped_down: bool = False


@dataclass(frozen=True)
class Arm:
    rule: str
    sampled: bool = False
    changes: tuple[tuple[str, float], ...] = ()  # to the run's settings, as in flb:gamma=0.5

    @classmethod
    def named(cls, name: str) -> "Arm":
        rules = [*get_args(Method), *ABLATIONS]
        base, *settings = name.strip().lower().replace("lambda=", "lam=").split(":")
        match = re.fullmatch(rf"({'|'.join(rules)})(?:-(greedy|sampled))?", base)
        if match is None:
            raise UsageError(
                f"unknown arm {name!r}: give one of {', '.join(rules)}, then -greedy or -sampled"
            )
        allowed = (
            (*_BOOST, "confidence", "opening_confidence", "opening") if match[1] == "grounded" else _BOOST
        )
        changes = [re.fullmatch(rf"({'|'.join(allowed)})=(\d*\.?\d+)", setting) for setting in settings]
        if not all(changes):
            raise UsageError(
                f"in the arm {name!r}, each colon must lead to NAME=NUMBER, for {', '.join(allowed)}"
            )
        arm = cls(
            match[1], match[2] == "sampled", tuple(sorted({c[1]: float(c[2]) for c in changes if c}.items()))
        )
        arm.profile(UNTUNED)  # refuses a value that is out of range
        return arm

    @property
    def name(self) -> str:
        changes = "".join(f":{name}={value:g}" for name, value in self.changes)
        return f"{self.rule}-{'sampled' if self.sampled else 'greedy'}{changes}"

    @property
    def sequences(self) -> int:
        return 2 if self.rule in ("vcd", "icd", "m3id") else 1

    def profile(self, shared: Profile) -> Profile:
        changes: dict[str, Any] = dict(self.changes)
        return replace(shared, **changes)

    def options(self, shared: CaptionOptions, **changes: Any) -> CaptionOptions:
        method = cast(Method, "flb" if self.rule in ABLATIONS else self.rule)
        changes |= {name: value for name, value in self.changes if hasattr(shared, name)}
        return replace(shared, method=method, temperature=shared.temperature * self.sampled, **changes)

    def answer(
        self, image_context: ImageContext, options: CaptionOptions, profile: Profile, history: History
    ) -> Program[Answer]:
        """With a length, the finished caption. Without, the model's raw text, as papers score it."""
        has_no_raw_text = self.rule in ("grounded", "adapt")
        if has_no_raw_text and options.prompt == PAPER_PROMPT:
            options = replace(options, prompt=None, length=options.length or "long")
        if options.length or has_no_raw_text:
            written = yield from describe(image_context, options, self.profile(profile), history)
            return Answer(written.text, written.tokens, [], written.method != options.method)
        rule = self.rule_for(options, image_context.vocabulary)
        entropies: list[float] = []

        def watched(tokens: Sequence[int], logits: Sequence[Logits]) -> Logits:
            entropies.append(entropy(logits[0]))
            return rule(tokens, logits)

        with closing(start_draft(image_context, options, watched, history)) as draft:
            while not (yield from draft.write_token()):
                pass
        text = image_context.vocabulary.decode(draft.tokens)
        ends = [len(image_context.vocabulary.decode(draft.tokens[: n + 1])) for n in range(len(draft.tokens))]
        starts = np.searchsorted(ends, [word.start() for word in re.finditer(r"\S+", text)], side="right")
        return Answer(text.strip(), len(draft.tokens), [round(entropies[token], 1) for token in starts])

    def rule_for(self, options: CaptionOptions, vocabulary: Vocabulary) -> Rule:
        if self.rule not in ABLATIONS:
            return rule_for(options)
        kept = boosted_tokens(vocabulary, self.rule)
        return BoostRule(options.over(UNTUNED), keep=lambda first: first * kept)


def entropy(logits: Logits) -> float:
    log_probabilities = log_softmax(logits)
    return abs(float(np.sum(np.exp(log_probabilities) * log_probabilities)))


@lru_cache(maxsize=len(ABLATIONS))
def boosted_tokens(vocabulary: Vocabulary, ablation: str) -> NDArray[np.bool_]:
    """The tokens that keep their first logit: "The", or those that spell a whole noun."""
    pieces = [vocabulary.decode([token]) for token in range(vocabulary.size)]
    if ablation == "flb-the":
        return np.array([piece.strip() == "The" for piece in pieces])
    return np.array([p[:1] == " " and p[1:].isalpha() and listed_tag(p[1:]) in ("NN", "NNS") for p in pieces])
