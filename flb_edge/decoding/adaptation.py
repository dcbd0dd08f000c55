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
from flb_edge.options import CaptionOptions

_log = logging.getLogger("flb_edge.adapt")


def adapt(scene: Scene, options: CaptionOptions, search: BeamSearch, final_rule: Rule) -> Program[Written]:
    question = options.prompt or search.plan.prompt
    steps: list[Step] = []
    with closing(scene.lesson(options)) as lesson:
        for number in range(1, options.steps + 1):
            beams = yield from search.run(scene.ask(question))
            rewards, sas, nhp = _rewards(lesson, beams, options)
            centred = (rewards - rewards.mean()).tolist()
            update = lesson.reinforce(question, [beam.tokens for beam, _ in beams], centred)
            steps.append(Step(*(round(float(np.mean(each)), 5) for each in (rewards, sas, nhp, update))))
            _log.info(
                "step %d of %d: mean reward %.3f, update %.3f", number, options.steps, rewards.mean(), update
            )
        beams = yield from replace(search, rule=final_rule).run(scene.ask(question))
        _, written = beams[int(_rewards(lesson, beams, options)[0].argmax()) if options.rerank else 0]
    yield Say(written.text)
    return replace(written, method="adapt", steps=tuple(steps))


def _rewards(
    lesson: Lesson, beams: Sequence[tuple[Beam, Written]], options: CaptionOptions
) -> tuple[NDArray[np.float64], ...]:
    """Each beam's reward, SAS and NHP."""
    sas, nhp = np.array(lesson.scores([written.text for _, written in beams])).T
    return sas + options.nhp_weight * nhp, sas, nhp
