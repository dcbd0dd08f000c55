"""The decoding methods, each written once for single captions and batches."""

from collections.abc import Callable, Sequence
from contextlib import closing

from flb_edge.decoding.boost import FirstLogitBoost, cut_off
from flb_edge.decoding.contrast import contrast, m3id
from flb_edge.decoding.draft import Draft
from flb_edge.decoding.lengths import PLANS, LengthPlan
from flb_edge.decoding.steps import History, Logits, Program, Rule, Sampling, Scene, View
from flb_edge.decoding.writing import Written, write_answer, write_caption
from flb_edge.options import CaptionOptions


def plan_for(options: CaptionOptions) -> LengthPlan:
    return PLANS[options.length or ("long" if options.prompt else "medium")]


def describe(scene: Scene, options: CaptionOptions) -> Program[Written]:
    """Caption the scene, or answer the options' own prompt about it."""
    with closing(start_draft(scene, options, rule_for(options))) as draft:
        write = write_answer if options.prompt else write_caption
        return (yield from write(draft, plan_for(options)))


def start_draft(scene: Scene, options: CaptionOptions, rule: Rule, history: History = ()) -> Draft:
    plan = plan_for(options)
    branches = [scene.ask(options.prompt or plan.prompt, view, history) for view in views_for(options)]
    sampling = Sampling(options.temperature, options.seed)
    return Draft(branches, scene.vocabulary, rule, sampling, options.max_tokens or plan.max_tokens)


def views_for(options: CaptionOptions) -> list[View]:
    """The photo as it is, and for a contrastive method its handicapped twin."""
    match options.method:
        case "vcd":
            return [View(), View(noise=(options.noise_step, options.seed))]
        case "icd":
            return [View(), View(preface=options.disturbance)]
        case "m3id":
            return [View(), View(blind=True)]
    return [View()]


def rule_for(options: CaptionOptions) -> Rule:
    match options.method:
        case "plain":
            return lambda tokens, logits: logits[0]
        case "cutoff":
            return lambda tokens, logits: cut_off(logits[0], logits[0], options.beta)
        case "vcd" | "icd":
            return lambda tokens, logits: contrast(logits[0], logits[1], options.alpha, options.beta)
        case "m3id":
            limits = options.m3id_gate, options.m3id_cap, options.beta
            return lambda tokens, logits: m3id(logits[0], logits[1], len(tokens), *limits)
    return BoostRule(options)


class BoostRule:
    """FLB whose step is the draft's length, so that it rewinds with the draft."""

    def __init__(
        self, options: CaptionOptions, keep: Callable[[Logits], Logits] = lambda first: first
    ) -> None:
        self._boost = FirstLogitBoost(options.gamma, options.lam, options.beta, options.schedule)
        self._keep = keep
        self._first: Logits | None = None

    def __call__(self, tokens: Sequence[int], logits: Sequence[Logits]) -> Logits:
        if self._first is None:
            self._first = self._keep(logits[0].copy())
        return self._boost.apply(logits[0], self._first, len(tokens))
