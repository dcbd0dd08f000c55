"""Each method alone: seconds to the first token, milliseconds for each later one, and its rule's share."""

import time
from collections.abc import Sequence
from contextlib import closing
from statistics import median

from benchmarks.common import PHOTOS, publish
from flb_edge import Captioner, load_image
from flb_edge.decoding.methods import start_draft
from flb_edge.decoding.steps import Logits, Program, Scene
from flb_edge.evaluation.arms import Arm
from flb_edge.options import CaptionOptions

RULES = ("plain", "cutoff", "flb", "flb-nouns", "flb-the", "vcd", "icd", "m3id")
TOKENS = 64


def timed(scene: Scene, arm: Arm) -> Program[tuple[float, float, float]]:
    options = arm.options(CaptionOptions(length="long"))
    rule, in_rule = arm.rule_for(options, scene.vocabulary), list[float]()

    def timed_rule(tokens: Sequence[int], logits: Sequence[Logits]) -> Logits:
        started = time.perf_counter()
        adjusted = rule(tokens, logits)
        in_rule.append(time.perf_counter() - started)
        return adjusted

    times = [time.perf_counter()]
    with closing(start_draft(scene, options, timed_rule)) as draft:
        for _ in range(TOKENS):
            yield from draft.write_token(may_end=False)
            times.append(time.perf_counter())
    return times[1] - times[0], (times[-1] - times[1]) / (TOKENS - 1), sum(in_rule[1:]) / (TOKENS - 1)


def main() -> None:
    runs: dict[str, list[tuple[float, float, float]]] = {rule: [] for rule in RULES}
    with Captioner(device="cpu") as captioner:
        for photo in PHOTOS:
            for rule in RULES:
                model = captioner.model
                with closing(model.look(load_image(photo), "low")) as scene:
                    events = model.run(timed(scene, Arm.named(rule)))
                    runs[rule] += [event for event in events if isinstance(event, tuple)]
    figures: dict[str, object] = {}
    for rule, each in runs.items():
        first, token, in_rule = map(median, zip(*each, strict=True))
        figures[rule] = {
            "first_token_s": round(first, 2),
            "token_ms": round(1000 * token, 1),
            "rule_ms": round(1000 * in_rule, 3),
            "rule_percent": round(100 * in_rule / token, 2),
        }
    publish("token_time", figures)


if __name__ == "__main__":
    main()
