"""Each method alone: seconds to the first token, milliseconds for each later one, and its rule's share."""

from contextlib import closing

from benchmarks.common import PHOTOS, publish
from flb_edge import Captioner, load_image
from flb_edge.evaluation.arms import Arm
from flb_edge.evaluation.speed import Timing, timed
from flb_edge.options import CaptionOptions

RULES = ("plain", "cutoff", "flb", "flb-nouns", "flb-the", "vcd", "icd", "m3id")
TOKENS = 64


def main() -> None:
    runs: dict[Arm, list[Timing]] = {Arm.named(rule): [] for rule in RULES}
    with Captioner(device="cpu") as captioner:
        for photo in PHOTOS:
            for arm, timings in runs.items():
                options = arm.options(CaptionOptions(length="long", max_tokens=TOKENS))
                with closing(captioner._session.model.open_image(load_image(photo), "low")) as image_context:
                    events = captioner._session.model.run(
                        timed(image_context, options, arm.rule_for(options, image_context.vocabulary))
                    )
                    timings += [event for event in events if isinstance(event, Timing)]
    figures: dict[str, object] = {}
    for arm, timings in runs.items():
        typical = Timing.median_of(timings)
        figures[arm.rule] = {
            "first_token_s": round(typical.first_token, 2),
            "token_ms": round(1000 * typical.token, 1),
            "rule_ms": round(1000 * typical.rule, 3),
            "rule_percent": round(100 * typical.rule / typical.token, 2),
        }
    publish("token_time", figures)


if __name__ == "__main__":
    main()
