"""Answers to a conversation that the caller has already laid out on a branch."""

from contextlib import closing
from dataclasses import replace

from flb_edge.decoding.draft import Draft
from flb_edge.decoding.interface import Branch, Program, Sampling, Say, Vocabulary
from flb_edge.decoding.methods import draft_on, rule_for, write_unchecked
from flb_edge.decoding.rules.boost import FirstLogitBoost
from flb_edge.decoding.writing import Written
from flb_edge.options import UNTUNED, CaptionOptions

JSON_TOKENS = 400


def answer(branch: Branch, vocabulary: Vocabulary, options: CaptionOptions) -> Program[Written]:
    options = _stepped_down(options)
    return (yield from write_unchecked(draft_on([branch], vocabulary, options, rule_for(options)), options))


def answer_in_json(
    branch: Branch, vocabulary: Vocabulary, options: CaptionOptions, schema: str
) -> Program[Written]:
    from flb_edge.decoding.text.schema import SchemaRule

    options = _stepped_down(options)
    settings, cap = options.over(UNTUNED), min(options.max_tokens or JSON_TOKENS, branch.room)
    gamma, beta = settings.gamma * (options.method == "flb"), settings.beta * (options.method != "plain")
    rule = SchemaRule(schema, vocabulary, FirstLogitBoost(gamma, settings.lam, beta, settings.schedule), cap)
    said = ""
    with closing(
        Draft([branch], vocabulary, rule, Sampling(options.temperature, options.seed), cap)
    ) as draft:
        while not (finish := (yield from draft.write_token())):
            text = vocabulary.decode(draft.tokens).rstrip("\ufffd")  # half a character waits for the rest
            if text != said:
                yield Say(text[len(said) :])
                said = text
    return Written(said, finish, len(draft.tokens), options.method)


def _stepped_down(options: CaptionOptions) -> CaptionOptions:
    return replace(options, method="flb") if options.method == "grounded" else options
