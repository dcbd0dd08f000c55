"""Answers to a conversation that the caller has already laid out on a branch."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from flb_edge.decoding.draft import Draft
from flb_edge.decoding.interface import Branch, Logits, Program, Sampling, Say, Vocabulary
from flb_edge.decoding.methods import draft_on, rule_for, write_unchecked
from flb_edge.decoding.rules.boost import FirstLogitBoost
from flb_edge.decoding.text.output_format import OutputFormat, Verbatim
from flb_edge.decoding.writing import Written
from flb_edge.errors import UsageError
from flb_edge.options import UNTUNED, CaptionOptions

JSON_TOKENS = 400  # by when an answer is hurried to its end
_OVERRUN = 3  # times that, if nobody set a limit: a string's least length can outlast any hurry


def answer(branch: Branch, vocabulary: Vocabulary, options: CaptionOptions) -> Program[Written]:
    return (yield from write_unchecked(draft_on([branch], vocabulary, options, rule_for(options)), options))


def answer_verbatim(
    branch: Branch, vocabulary: Vocabulary, options: CaptionOptions, form: OutputFormat
) -> Program[Written]:
    """Token by token and untrimmed: JSON, or whatever an app's own Llama asks for."""
    from flb_edge.decoding.text.schema import SchemaMask  # slow to import, and a caption does not need it

    own = form.verbatim or Verbatim(
        Sampling(options.temperature, options.seed), options.max_tokens or JSON_TOKENS
    )
    settings, cap = options.over(UNTUNED), min(own.max_tokens, branch.room)
    gamma, beta = settings.gamma * (options.method == "flb"), settings.beta * (options.method != "plain")
    has_grammar = "grammar" in own.sampling.settings  # which the sampler applies after the rule
    boost = FirstLogitBoost(gamma, settings.lam, beta, settings.schedule, keep_order=has_grammar)
    mask = SchemaMask(form.schema, vocabulary, cap) if form.schema else None
    if mask and not (form.verbatim or options.max_tokens):
        cap = min(_OVERRUN * cap, branch.room)

    def rule(tokens: Sequence[int], logits: Sequence[Logits]) -> Logits:
        # The caller's wishes come before the cut-off, which could otherwise leave no token that they allow.
        allowed = own.process(tokens, logits[0])
        allowed = mask(tokens, allowed) if mask else allowed
        if not np.isfinite(np.max(allowed)):
            raise UsageError("logit_bias or a logits processor left no token to choose")
        return boost.advance(allowed, logits[0])

    said, finish = "", None
    with closing(Draft([branch], vocabulary, rule, own.sampling, cap)) as draft:
        while not any(stop in said for stop in form.stop) and not (
            finish := (yield from draft.write_token())
        ):
            text = vocabulary.decode(draft.tokens).rstrip("\ufffd")  # half a character waits for the rest
            if text != said:
                yield Say(text[len(said) :])
                said = text
    return Written(said, finish or "stop", len(draft.tokens), options.method)
