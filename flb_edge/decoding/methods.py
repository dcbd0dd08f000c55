"""The decoding methods, each written once for single captions and batches."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from flb_edge.decoding.adaptation import adapt
from flb_edge.decoding.draft import Draft
from flb_edge.decoding.grounded.answers import checked_answer
from flb_edge.decoding.grounded.composer import Composer
from flb_edge.decoding.interface import (
    Branch,
    History,
    ImageContext,
    Program,
    Rule,
    Sampling,
    View,
    Vocabulary,
)
from flb_edge.decoding.rules.beams import BeamSearch
from flb_edge.decoding.rules.boost import BoostRule, cut_off
from flb_edge.decoding.rules.contrast import contrast, m3id
from flb_edge.decoding.text.lengths import PLANS, LengthPlan
from flb_edge.decoding.writing import Written, write_answer, write_caption
from flb_edge.options import UNTUNED, CaptionOptions, Profile

# Nothing here asks a question or a format, so a sentence can go without spoiling the answer.
_ASKS_ONLY_FOR_A_DESCRIPTION = re.compile(
    r"(please,? )?(describe|caption|write a (caption for|description of)|what(['’]s| is| do you see) in) "
    r"(this|the) (image|photo|picture|scene)( in detail)?(,? please)?[.?]?",
    re.IGNORECASE,
)


def plan_for(options: CaptionOptions) -> LengthPlan:
    plan = PLANS[options.length or ("long" if options.prompt else "medium")]
    return replace(plan, characters=options.max_chars or plan.characters)


def describe(
    image_context: ImageContext, options: CaptionOptions, profile: Profile = UNTUNED, history: History = ()
) -> Program[Written]:
    """Caption the picture, or answer the options' own prompt about it."""
    if options.method == "adapt":
        search = beam_search(image_context.vocabulary, options)
        final_rule = BoostRule(options.over(UNTUNED)) if options.with_flb else search.rule
        return (yield from adapt(image_context, options, search, final_rule))
    if options.method != "grounded":
        draft = start_draft(image_context, options, rule_for(options), history)
        return (yield from write_unchecked(draft, options))
    composer = Composer(image_context, options, options.over(profile))
    return (yield from ground(composer, image_context, options, history))


def ground(
    composer: Composer, image_context: ImageContext, options: CaptionOptions, history: History = ()
) -> Program[Written]:
    """A caption is composed. Any other answer is the model's own, with FLB, and then checked."""
    is_caption = not options.prompt or _ASKS_ONLY_FOR_A_DESCRIPTION.fullmatch(options.prompt.strip())
    length = options.length or ("long" if "in detail" in (options.prompt or "").lower() else "medium")
    if is_caption and not history and (written := (yield from composer.compose(length))):
        return written
    writer = describe(image_context, as_flb(options, composer.profile), history=history)
    return (yield from checked_answer(writer, [image_context], options, composer.profile))


def as_flb(options: CaptionOptions, profile: Profile) -> CaptionOptions:
    """The boost that grounded drafts with."""
    boost = {name: getattr(profile, name) for name in ("gamma", "lam", "beta", "schedule")}
    return replace(options, method="flb", **boost)


def write_unchecked(draft: Draft, options: CaptionOptions) -> Program[Written]:
    with closing(draft):
        write = write_answer if options.prompt else write_caption
        return replace((yield from write(draft, plan_for(options))), method=options.method)


def start_draft(
    image_context: ImageContext, options: CaptionOptions, rule: Rule, history: History = ()
) -> Draft:
    question = options.prompt or plan_for(options).prompt
    branches = [image_context.ask(question, view, history) for view in views_for(options)]
    return draft_on(branches, image_context.vocabulary, options, rule)


def draft_on(
    branches: Sequence[Branch], vocabulary: Vocabulary, options: CaptionOptions, rule: Rule
) -> Draft:
    sampling = Sampling(options.temperature, options.seed)
    return Draft(branches, vocabulary, rule, sampling, options.max_tokens or plan_for(options).max_tokens)


def beam_search(vocabulary: Vocabulary, options: CaptionOptions) -> BeamSearch:
    plan, rule = plan_for(options), rule_for(replace(options, method="plain"))
    tokens = options.max_tokens or plan.max_tokens
    return BeamSearch(vocabulary, rule, plan, options.beams, tokens, is_answer=bool(options.prompt))


def views_for(options: CaptionOptions) -> list[View]:
    """The photo as it is, and for a contrastive method a handicapped view of it."""
    match options.method:
        case "vcd":
            return [View(), View(noise=(options.noise_step, options.seed))]
        case "icd":
            return [View(), View(preface=options.disturbance)]
        case "m3id":
            return [View(), View(blind=True)]
    return [View()]


def rule_for(options: CaptionOptions) -> Rule:
    """The rule of one of the paper's methods. No profile changes these."""
    beta = options.over(UNTUNED).beta
    match options.method:
        case "plain":
            return lambda tokens, logits: logits[0]
        case "cutoff":
            return lambda tokens, logits: cut_off(logits[0], logits[0], beta)
        case "vcd" | "icd":
            return lambda tokens, logits: contrast(logits[0], logits[1], options.alpha, beta)
        case "m3id":
            limits = options.m3id_gate, options.m3id_cap, beta
            return lambda tokens, logits: m3id(logits[0], logits[1], len(tokens), *limits)
    return BoostRule(options.over(UNTUNED))
