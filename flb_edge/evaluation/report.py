"""A run as one HTML page."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

from flb_edge import pages
from flb_edge.errors import InputError
from flb_edge.evaluation import analysis, charts, statistics, table
from flb_edge.evaluation.benchmark import Benchmark, Item
from flb_edge.evaluation.runs import Result
from flb_edge.evaluation.scorers.chair import Chair
from flb_edge.media.images import load_image

GALLERY_SIZE = 100
_CUTS = (30, 45, 60, 80, 100, 125, 150, 200, 300, 10**6)  # words


def render_report(
    benchmark: Benchmark, rows: list[table.Row], results: Sequence[Result], settings: Mapping[str, Any]
) -> str:
    arms = {row.arm: [result for result in results if result.arm == row.arm] for row in rows}
    answered = {result.id for result in results}
    shown = [item for item in benchmark.items if item.id in answered][:GALLERY_SIZE]
    return pages.render(
        "report.html",
        settings=settings,
        notes=benchmark.notes,
        scores=table.cells(benchmark, rows),
        legend=table.legend(rows),
        findings=_findings(benchmark, arms) if isinstance(benchmark, Chair) else None,
        gallery=[_gallery_entry(benchmark, item, arms) for item in shown],
    )


def _findings(chair: Chair, arms: Mapping[str, list[Result]]) -> dict[str, object]:
    common = set.intersection(*({result.id for result in results} for results in arms.values()))
    baseline = next(iter(arms))

    def scores(arm: str, words: int | None = None) -> list[dict[str, float]]:
        tallies = [chair.tally(r.id, [table.cut(r.answers[0], words)]) for r in arms[arm] if r.id in common]
        return [statistics.scores(chair, tallies)] if tallies else []

    points = {arm: scores(arm) for arm in arms}
    points["baseline, cut short"] = [point for words in _CUTS for point in scores(baseline, words)]
    profiles = {arm: analysis.profile(chair, results) for arm, results in arms.items()}
    return {
        "photos": len(common),
        "trade_off": [
            charts.lay_out(
                "Recall", chair.titles[y], {a: [(p["recall"], p[y]) for p in ps] for a, ps in points.items()}
            )
            for y in ("chair_s", "chair_i")
        ],
        "positions": [
            charts.lay_out(
                "Word",
                f"{kind} mentions per 100 words",
                {a: p.per_100_words[key] for a, p in profiles.items()},
            )
            for kind, key in (("True", True), ("False", False))
        ],
        "style": [
            ["Arm", 'Sentences that start with "The"', "Entropy at true nouns", "Entropy at false nouns"],
            *(
                [a, f"{p.starts_with_the:.0f}%", _mean(p.entropies[True]), _mean(p.entropies[False])]
                for a, p in profiles.items()
            ),
        ],
    }


def _mean(values: list[float]) -> str:
    return f"{fmean(values):.2f} ({len(values)})" if values else "not recorded"


def _gallery_entry(benchmark: Benchmark, item: Item, arms: Mapping[str, list[Result]]) -> dict[str, object]:
    image = None
    with suppress(InputError):  # saved answers can be scored without their photos
        image = pages.data_url(load_image(item.photo, max_side=320))
    firsts = [(arm, next((r for r in results if r.id == item.id), None)) for arm, results in arms.items()]
    truth = sorted(benchmark.labels[item.id].truth) if isinstance(benchmark, Chair) else item.questions
    writers: dict[tuple[tuple[str, str], ...], list[str]] = {}  # arms that agree share a paragraph
    for arm, result in firsts:
        if result:
            writers.setdefault(tuple(_marked(benchmark, result)), []).append(arm)
    answers = [(", ".join(names), spans) for spans, names in writers.items()]
    return {"id": item.id, "image": image, "truth": ", ".join(truth), "answers": answers}


def _marked(benchmark: Benchmark, result: Result) -> Iterator[tuple[str, str]]:
    text, end = " | ".join(result.answers), 0
    if isinstance(benchmark, Chair):
        for mention in benchmark.words.mentions(text):
            yield text[end : mention.start], ""
            is_true = mention.name in benchmark.labels[result.id].truth
            yield text[mention.start : mention.end], "true" if is_true else "false"
            end = mention.end
    yield text[end:], ""
