"""Test-time adaptation: algorithm 1 of Zhao et al., "Mitigating Image Captioning Hallucinations" (2025)."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from flb_edge.decoding.interface import Episode, ImageContext, Program, Rule, Say
from flb_edge.decoding.rules.beams import Beam, BeamSearch
from flb_edge.decoding.writing import Written
from flb_edge.errors import InputError
from flb_edge.options import CaptionOptions
from flb_edge.results import Step

_log = logging.getLogger("flb_edge.adapt")


def adapt(
    context: ImageContext, options: CaptionOptions, search: BeamSearch, final_rule: Rule
) -> Program[Written]:
    question = options.prompt or search.plan.prompt
    steps: list[Step] = []
    searches = [search] * options.steps + [replace(search, rule=final_rule)]
    with closing(context.episode(options)) as episode:
        beams = yield from searches[0].run(context.ask(question))
        for number, following in enumerate(searches[1:], start=1):
            rewards, sas, nhp = _rewards(episode, beams, options)
            centred = (rewards - rewards.mean()).tolist()
            update = episode.reinforce(question, [beam.tokens for beam, _ in beams], centred)
            steps.append(Step(*(round(float(np.mean(each)), 5) for each in (rewards, sas, nhp, update))))
            _log.info(
                "step %d of %d: mean reward %.3f, update %.3f", number, options.steps, rewards.mean(), update
            )
            try:
                beams = yield from following.run(context.ask(question))
            except InputError:
                _log.warning("step %d left the model without words, so the caption is from before it", number)
                break
        _, written = beams[int(_rewards(episode, beams, options)[0].argmax()) if options.rerank else 0]
    yield Say(written.text)
    return replace(written, method="adapt", steps=tuple(steps))


def _rewards(
    episode: Episode, beams: Sequence[tuple[Beam, Written]], options: CaptionOptions
) -> tuple[NDArray[np.float64], ...]:
    """Each beam's reward, SAS and NHP."""
    sas, nhp = np.array(episode.scores([written.text for _, written in beams])).T
    return sas + options.nhp_weight * nhp, sas, nhp
