"""Adaptation and its controls: `python -m benchmarks adaptation tune|test LABELS SYNONYMS PHOTOS`.

PHOTOS is how many. Captions that results/ already holds are kept.
"""

import sys
from statistics import mean, stdev

from benchmarks.chair import compare, open_chair
from benchmarks.common import RESULTS, publish
from flb_edge import Captioner
from flb_edge.evaluation.runs import Journal
from flb_edge.options import CaptionKeywords, CaptionOptions

ARMS: dict[str, dict[str, CaptionKeywords]] = {
    "tune": {
        "beam search": {"steps": 0},
        **{f"rate {rate}": {"learning_rate": rate} for rate in (5e-4, 1e-3, 2e-3)},
    },
    "test": {
        "beam search": {"steps": 0},
        "best beam": {"steps": 0, "rerank": True},
        "SAS only": {"nhp_weight": 0},
        "full": {},
    },
}


def main(part: str, labels: str, synonyms: str, photos: str) -> None:
    chair, journal = open_chair(labels, synonyms), Journal(RESULTS / f"adaptation_{part}.jsonl")
    done = {(line["id"], line["arm"]) for line in journal.read()}
    with Captioner("smolvlm-256m", device="cpu") as captioner:
        captioner._session.ready_for(CaptionOptions(method="adapt"))
        for item in chair.items[: int(photos)]:
            for arm, settings in ARMS[part].items():
                if (item.id, arm) not in done:
                    caption = captioner.caption(item.photo, **CaptionKeywords(method="adapt") | settings)
                    found = {
                        "caption": caption.text,
                        "tokens": caption.tokens,
                        "seconds": round(caption.seconds, 1),
                    }
                    journal.append(
                        {"id": item.id, "arm": arm, **found, "rewards": [s.reward for s in caption.steps]}
                    )
    arms = {arm: [line for line in journal.read() if line["arm"] == arm] for arm in ARMS[part]}
    figures = compare(chair, {arm: {x["id"]: [[x["caption"]]] for x in lines} for arm, lines in arms.items()})
    for arm, lines in arms.items():
        seconds = [line["seconds"] for line in lines]
        figures[arm] |= {
            "seconds": f"{mean(seconds):.1f}, at most {max(seconds)}",
            "tokens": f"{mean(x['tokens'] for x in lines):.0f}",
        }
        if gains := [line["rewards"][-1] - line["rewards"][0] for line in lines if line["rewards"]]:
            rises, margin = sum(gain > 0 for gain in gains), 1.96 * stdev(gains) / len(gains) ** 0.5
            figures[arm]["reward rises"] = f"on {rises} photos; mean {mean(gains):+.3f} +/- {margin:.3f}"
    publish(f"adaptation_{part}", figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
