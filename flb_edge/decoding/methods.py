"""The decoding methods, each written once for single captions and batches."""

from collections.abc import Sequence
from contextlib import closing

from flb_edge.decoding.boost import FirstLogitBoost, cut_off
from flb_edge.decoding.draft import Draft
from flb_edge.decoding.lengths import PLANS, LengthPlan
from flb_edge.decoding.steps import Logits, Program, Rule, Sampling, Scene
from flb_edge.decoding.writing import Written, write_answer, write_caption
from flb_edge.options import CaptionOptions


def plan_for(options: CaptionOptions) -> LengthPlan:
    return PLANS[options.length or ("long" if options.prompt else "medium")]


def question_for(options: CaptionOptions) -> str:
    return options.prompt or plan_for(options).prompt


def token_cap(options: CaptionOptions) -> int:
    return options.max_tokens or plan_for(options).max_tokens


def describe(scene: Scene, options: CaptionOptions) -> Program[Written]:
    """Caption the scene, or answer the options' own prompt about it."""
    with closing(start_draft(scene, options)) as draft:
        write = write_answer if options.prompt else write_caption
        return (yield from write(draft, plan_for(options)))


def start_draft(scene: Scene, options: CaptionOptions) -> Draft:
    branches = [scene.ask(question_for(options))]
    sampling = Sampling(options.temperature, options.seed)
    return Draft(branches, scene.vocabulary, rule_for(options), sampling, token_cap(options))


def rule_for(options: CaptionOptions) -> Rule:
    match options.method:
        case "plain":
            return lambda tokens, logits: logits[0]
        case "cutoff":
            return lambda tokens, logits: cut_off(logits[0], logits[0], options.beta)
        case "flb":
            return BoostRule(options)


class BoostRule:
    """FLB whose step is the draft's length, so that it rewinds with the draft."""

    def __init__(self, options: CaptionOptions) -> None:
        self._boost = FirstLogitBoost(options.gamma, options.lam, options.beta, options.schedule)
        self._first: Logits | None = None

    def __call__(self, tokens: Sequence[int], logits: Sequence[Logits]) -> Logits:
        if self._first is None:
            self._first = logits[0].copy()
        return self._boost.apply(logits[0], self._first, len(tokens))
