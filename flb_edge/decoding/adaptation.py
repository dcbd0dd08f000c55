"""Test-time adaptation: algorithm 1 of Zhao et al., "Mitigating Image Captioning Hallucinations" (2025)."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from flb_edge.caption import Step
from flb_edge.decoding.beams import Beam, BeamSearch
from flb_edge.decoding.steps import Lesson, Program, Rule, Say, Scene
from flb_edge.decoding.writing import Written
from flb_edge.errors import InputError
from flb_edge.options import CaptionOptions

_log = logging.getLogger("flb_edge.adapt")


def adapt(scene: Scene, options: CaptionOptions, search: BeamSearch, final_rule: Rule) -> Program[Written]:
    question = options.prompt or search.plan.prompt
    steps: list[Step] = []
    searches = [search] * options.steps + [replace(search, rule=final_rule)]
    with closing(scene.lesson(options)) as lesson:
        beams = yield from searches[0].run(scene.ask(question))
        for number, following in enumerate(searches[1:], start=1):
            rewards, sas, nhp = _rewards(lesson, beams, options)
            centred = (rewards - rewards.mean()).tolist()
            update = lesson.reinforce(question, [beam.tokens for beam, _ in beams], centred)
            steps.append(Step(*(round(float(np.mean(each)), 5) for each in (rewards, sas, nhp, update))))
            _log.info(
                "step %d of %d: mean reward %.3f, update %.3f", number, options.steps, rewards.mean(), update
            )
            try:
                beams = yield from following.run(scene.ask(question))
            except InputError:
                _log.warning("step %d left the model without words, so the caption is from before it", number)
                break
        _, written = beams[int(_rewards(lesson, beams, options)[0].argmax()) if options.rerank else 0]
    yield Say(written.text)
    return replace(written, method="adapt", steps=tuple(steps))


def _rewards(
    lesson: Lesson, beams: Sequence[tuple[Beam, Written]], options: CaptionOptions
) -> tuple[NDArray[np.float64], ...]:
    """Each beam's reward, SAS and NHP."""
    sas, nhp = np.array(lesson.scores([written.text for _, written in beams])).T
    return sas + options.nhp_weight * nhp, sas, nhp
