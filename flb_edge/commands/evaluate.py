"""flb-edge eval"""

import random
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from flb_edge.commands import score, shared
from flb_edge.commands.console import progress_bar
from flb_edge.errors import UsageError, check_count
from flb_edge.options import MAX_SEED, CaptionOptions, Length

if TYPE_CHECKING:
    from flb_edge.evaluation.benchmark import Item
    from flb_edge.evaluation.experiment import Experiment
    from flb_edge.evaluation.runs import Result
    from flb_edge.runtime.supervisor import Supervisor

_USUAL_ARMS = "plain-greedy,flb-greedy,grounded-greedy,plain-sampled,flb-sampled"


@click.command("eval", cls=shared.Sectioned)
@score.benchmark_argument
@click.argument("labels", type=score.PATH, nargs=-1, required=True)
@click.option("--out", type=score.PATH, required=True, help="The run's folder. Give it again to resume.")
@click.option(
    "--arms",
    default=_USUAL_ARMS,
    show_default=True,
    help="The ways of decoding to compare, each METHOD-greedy or METHOD-sampled.",
)
@click.option("--seeds", default="0", show_default=True, help="One for each repeat of the sampled arms.")
@click.option("--limit", type=click.IntRange(1), help="Only the first so many photos.")
@click.option(
    "--sample", type=click.IntRange(1), help="Only so many photos, picked at random but repeatably."
)
@click.option("--skip", default="", metavar="IDS", help="Photos to leave out.")
@click.option("--prompt", help="Ask this instead of the benchmark's request for a description.")
@click.option(
    "--max-tokens", type=int, help="The cap on an answer.  [default: the benchmark's; 160 for chair]"
)
@click.option(
    "--length", type=shared.choice(Length), help="Score finished captions, not the model's raw text."
)
@click.option(
    "--temperature", type=float, default=1.0, show_default=True, help="The temperature of the sampled arms."
)
@click.option("--embeddings", type=score.PATH, help="Keep encoded photos in this folder, for later runs.")
@shared.every_methods_options
@shared.model_options
@score.scoring_options
def evaluate(name: str, labels: tuple[Path, ...], out: Path, **given: Any) -> None:
    """Answer a benchmark with several decoding methods, and compare them.

    BENCHMARK is chair, amber, pope, mme, quality, mmhal or convbench.
    """
    from flb_edge.evaluation.arms import Arm
    from flb_edge.evaluation.experiment import Experiment
    from flb_edge.evaluation.runs import Run
    from flb_edge.store.profiles import load_profile

    arms = list(dict.fromkeys(map(Arm.named, listed(given["arms"]) or [""])))
    if (given["length"] or given["prompt"]) and name not in ("chair", "amber", "quality"):
        raise UsageError(f"{name} asks its own questions, so it takes no --length or --prompt")
    if given["against"] and Arm.named(given["against"]) not in arms:
        raise UsageError(f"--against must be one of the --arms, not {given['against']}")
    benchmark = score.benchmark_from(name, labels, out / "verdicts.jsonl", given)
    if given["max_tokens"] is None and not given["length"]:
        given["max_tokens"] = benchmark.max_tokens
    options = shared.settings_from(CaptionOptions, given)
    items = chosen_items(benchmark.items, given)
    experiment = Experiment(name, items, arms, _seeds(given["seeds"]), options, out, given["embeddings"])
    experiment.check()
    with shared.open_model(given) as model:
        results = carry_out(replace(experiment, profile=load_profile(model.files)), model)
    score.show_scores(
        benchmark, results, Run(out).settings(), given | {"html": given["html"] or out / "report.html"}
    )


def carry_out(experiment: "Experiment", model: "Supervisor") -> list["Result"]:
    from flb_edge.evaluation.runs import Result, Run

    with Run(experiment.folder).continued(experiment.settings(model.files)):
        if left := sum(len(trials) for _, trials in experiment.remaining()):
            with progress_bar("answering", left) as tick:
                for event in model.run(experiment.generate):
                    if isinstance(event, Result):
                        tick()
    return experiment.results()


def chosen_items(items: list["Item"], given: dict[str, Any]) -> list["Item"]:
    skipped = set(listed(given["skip"]))
    if unknown := skipped - {item.id for item in items}:
        raise UsageError(f"--skip names {min(unknown)}, which is not among the photos")
    items = [item for item in items if item.id not in skipped]
    if given["sample"]:
        items = sorted(items, key=lambda item: random.Random(item.id).random())[: given["sample"]]
    if not items:
        raise UsageError("there is no photo to evaluate")
    return items[: given["limit"]]


def listed(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _seeds(text: str) -> list[int]:
    try:
        seeds = sorted({int(seed) for seed in listed(text) or [""]})
    except ValueError as error:
        raise UsageError(f"--seeds must be whole numbers with commas between, not {text!r}") from error
    for seed in seeds:
        check_count("a seed", seed, 0, MAX_SEED)
    return seeds
