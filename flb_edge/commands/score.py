"""flb-edge score, and the scoring half of flb-edge eval."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from flb_edge.commands import shared
from flb_edge.commands.console import print_json, print_table, printable, progress_bar, write_page
from flb_edge.errors import InputError, UsageError
from flb_edge.evaluation.registry import BENCHMARKS, open_benchmark

if TYPE_CHECKING:
    from flb_edge.evaluation.benchmark import Benchmark
    from flb_edge.evaluation.runs import Result

PATH = click.Path(path_type=Path)
benchmark_argument = click.argument("name", metavar="BENCHMARK", type=click.Choice(list(BENCHMARKS)))
scoring_options = shared.all_of(
    click.option("--photos", type=PATH, help="The photos' folder.  [default: beside the labels]"),
    click.option("--synonyms", type=PATH, help="CHAIR's word list.  [default: our own]"),
    click.option(
        "--split",
        type=click.Choice(["random", "popular", "adversarial"]),
        default="adversarial",
        help="How POPE questions built from labels pick absent objects.  [default: adversarial]",
    ),
    click.option(
        "--judge",
        metavar="URL",
        help="The judge's OpenAI-compatible base URL. Its key goes in FLB_EDGE_JUDGE_KEY.",
    ),
    click.option("--judge-model", metavar="NAME", help="The judge's model."),
    click.option("--against", metavar="ARM", help="The baseline.  [default: plain-greedy]"),
    click.option("--html", type=PATH, help="Also write the report to this page."),
    shared.json_option,
)


@click.command()
@benchmark_argument
@click.argument("file", type=PATH)
@click.option(
    "--labels", type=PATH, multiple=True, help="The labels, unless FILE holds them. May be repeated."
)
@scoring_options
def score(name: str, file: Path, labels: tuple[Path, ...], **given: Any) -> None:
    """Score any system's saved answers, or a run's folder.

    BENCHMARK is chair, amber, pope, mme, quality, mmhal or convbench.
    """
    from flb_edge.evaluation.runs import SETTINGS, Result, Run

    is_run = (file / SETTINGS).is_file()
    if not labels and (is_run or name in ("amber", "convbench")):
        raise UsageError("name the labels with --labels")
    verdicts = file / "verdicts.jsonl" if file.is_dir() else file.with_name(f"{file.name}.verdicts.jsonl")
    benchmark = benchmark_from(name, labels or (file,), verdicts, given)
    if is_run:
        settings, results = Run(file).settings(), Run(file).results()
        if settings["benchmark"] != name:
            raise UsageError(f"{file} is a run of {settings['benchmark']}, not of {name}")
    else:
        settings = {"benchmark": name}
        results = [
            Result(id, file.stem, 0, "", texts, 0, []) for id, texts in benchmark.read_answers(file).items()
        ]
    if not results:
        raise InputError(f"{file} holds no answers")
    show_scores(benchmark, results, settings, given)


def benchmark_from(
    name: str, labels: Sequence[Path], verdicts: Path, given: Mapping[str, Any]
) -> "Benchmark":
    from flb_edge.evaluation.benchmark import Sources
    from flb_edge.evaluation.judge import Judge

    judge = (
        Judge(given["judge"], given["judge_model"], verdicts)
        if given["judge"] and given["judge_model"]
        else None
    )
    return open_benchmark(name, Sources(labels, given["photos"], given["synonyms"], given["split"], judge))


def show_scores(
    benchmark: "Benchmark", results: list["Result"], settings: Mapping[str, Any], given: Mapping[str, Any]
) -> None:
    from flb_edge.evaluation import table
    from flb_edge.evaluation.arms import BASELINE, Arm

    arms = table.by_arm(results)
    if stepped_down := sum(result.stepped_down for result in results):
        benchmark.notes += (f"grounded stepped down to flb in {stepped_down} answers",)
    baseline = Arm.named(given["against"]).name if given["against"] else BASELINE
    if given["against"] and baseline not in arms:
        raise UsageError(f"there is no arm {baseline} to compare against")
    with progress_bar("scoring", sum(map(len, arms.values())), quiet=not given["judge"]) as tick:
        rows = table.build_table(benchmark, arms, baseline, tick)
    if given["as_json"]:
        for row in rows:
            print_json(row.as_json() | {"notes": benchmark.notes})
    else:
        print_table(table.cells(benchmark, rows))
        click.echo("\n".join(["", table.legend(rows), *map(printable, benchmark.notes)]))
    if given["html"]:
        from flb_edge.evaluation.report import render_report

        write_page(given["html"], render_report(benchmark, rows, results, settings))
