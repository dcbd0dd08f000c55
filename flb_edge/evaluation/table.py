"""Each arm's scores, its difference from a baseline, and what merely saying less would have given."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cache

from flb_edge.errors import InputError
from flb_edge.evaluation import statistics
from flb_edge.evaluation.benchmark import Benchmark, Tally
from flb_edge.evaluation.runs import Result
from flb_edge.evaluation.statistics import Estimate

Answers = Mapping[str, list[list[str]]]  # photo -> its answers under each seed


@dataclass(frozen=True)
class Row:
    arm: str
    n: int  # photos
    scores: dict[str, Estimate]
    against: str | None = None
    paired: int = 0  # photos that the baseline has too
    differences: dict[str, Estimate] | None = None
    cut_baseline: dict[str, float] | None = None  # the baseline, cut short to this arm's recall

    def as_json(self) -> dict[str, object]:
        details = asdict(self)
        intervals = {name: [score.low, score.high] for name, score in self.scores.items()}
        del details["scores"]
        return {name: score.value for name, score in self.scores.items()} | {"intervals": intervals} | details


def by_arm(results: Iterable[Result]) -> dict[str, dict[str, list[list[str]]]]:
    arms: dict[str, dict[str, list[list[str]]]] = {}
    for result in sorted(results, key=lambda result: (result.id, result.seed)):
        arms.setdefault(result.arm, {}).setdefault(result.id, []).append(result.answers)
    return arms


def build_table(
    benchmark: Benchmark,
    arms: Mapping[str, Answers],
    baseline: str,
    tick: Callable[[], object] = lambda: None,
) -> list[Row]:
    known = {item.id for item in benchmark.items}
    if unknown := sorted({id for answers in arms.values() for id in answers} - known):
        raise InputError(f"{len(unknown)} answers have no label, among them {unknown[0]}")

    @cache
    def tally(arm: str, id: str, words: int | None = None) -> Tally:
        """A photo's counts, averaged over its seeds."""
        seeds = [benchmark.tally(id, [cut(text, words) for text in answers]) for answers in arms[arm][id]]
        if words is None:
            tick()
        return {name: sum(counts.get(name, 0) for counts in seeds) / len(seeds) for name in seeds[0]}

    def cut_to_recall(ids: list[str], metric: str, recall: float) -> dict[str, float] | None:
        def cut_scores(words: int) -> dict[str, float]:
            return statistics.scores(benchmark, [tally(baseline, id, words) for id in ids])

        lengths = range(max(len(answers[0].split()) for id in ids for answers in arms[baseline][id]) + 1)
        words = bisect_left(lengths, recall - 1e-9, key=lambda words: cut_scores(words)[metric])
        return cut_scores(words) if words in lengths else None

    def row(arm: str) -> Row:
        scores = statistics.estimates(benchmark, [tally(arm, id) for id in sorted(arms[arm])])
        ids = sorted(arms[arm].keys() & arms.get(baseline, {}).keys())
        if arm == baseline or not ids:
            return Row(arm, len(arms[arm]), scores)
        ours, theirs = ([tally(name, id) for id in ids] for name in (arm, baseline))
        metric = benchmark.recall
        short = cut_to_recall(ids, metric, statistics.scores(benchmark, ours)[metric]) if metric else None
        differences = statistics.differences(benchmark, ours, theirs)
        return Row(arm, len(arms[arm]), scores, baseline, len(ids), differences, short)

    return [row(arm) for arm in sorted(arms, key=lambda arm: (arm != baseline, -len(arms[arm]), arm))]


def cut(text: str, words: int | None) -> str:
    return text if words is None else " ".join(text.split()[:words])


def cells(benchmark: Benchmark, rows: list[Row]) -> list[list[str]]:
    """A score, then its paired difference and that difference's interval; or, with no baseline, its own."""
    has_cut = benchmark.recall and any(row.against for row in rows)
    cut_metrics = [name for name in benchmark.titles if name != benchmark.recall][:3]
    cut_title = "Baseline cut to this recall: " + " / ".join(benchmark.titles[name] for name in cut_metrics)
    table = [["Arm", "n", *benchmark.titles.values(), *[cut_title] * bool(has_cut)]]
    for row in rows:
        line = [row.arm, str(row.n) if row.paired in (0, row.n) else f"{row.n} ({row.paired} paired)"]
        for name in benchmark.titles:
            score = row.scores[name]
            if row.differences:
                change = row.differences[name]
                star = "*" * change.is_clear_of_zero
                line.append(
                    f"{score.value:.1f} ({change.value:+.1f}{star} [{change.low:+.1f}, {change.high:+.1f}])"
                )
            else:
                line.append(f"{score.value:.1f} [{score.low:.1f}, {score.high:.1f}]")
        if has_cut:
            short = row.cut_baseline
            line.append(
                " / ".join(f"{short[n]:.1f}" for n in cut_metrics)
                if short
                else "never reaches it" * bool(row.against)
            )
        table.append(line)
    return table


def legend(rows: list[Row]) -> str:
    against = next((row.against for row in rows if row.against), None)
    paired = (
        f" In parentheses: the paired difference from {against}, with * if clear of zero." if against else ""
    )
    return f"In square brackets: 95% bootstrap intervals over photos.{paired}"
