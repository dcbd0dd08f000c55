"""flb-edge tune"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from flb_edge.commands import score, shared
from flb_edge.commands.console import print_json, print_table, tell
from flb_edge.commands.evaluate import carry_out, listed
from flb_edge.errors import UsageError
from flb_edge.options import CaptionOptions, Detail, Length, Profile


@click.command()
@click.argument("labels", type=score.PATH, nargs=-1, required=True)
@click.option("--out", type=score.PATH, required=True, help="The search's folder. Give it again to resume.")
@click.option(
    "--confidences", "confidence", default="0.5,0.7,0.8,0.9", show_default=True, help="Values to try."
)
@click.option("--gammas", "gamma", default="0.1,0.3,0.5", show_default=True, help="Values to try.")
@click.option("--lambdas", "lam", default="0.005,0.02,0.05", show_default=True, help="Values to try.")
@click.option("--betas", "beta", default="0,0.01,0.05,0.1,0.2,0.4", show_default=True, help="Values to try.")
@click.option("--length", type=shared.choice(Length), default="long", show_default=True)
@click.option("--detail", type=shared.choice(Detail), default="low", show_default=True)
@click.option("--limit", type=click.IntRange(1), help="Only the first so many photos.")
@click.option("--photos", type=score.PATH, help="The photos' folder.  [default: beside the labels]")
@click.option("--synonyms", type=score.PATH, help="CHAIR's word list.  [default: our own]")
@click.option("--embeddings", type=score.PATH, help="Keep encoded photos here.  [default: in --out]")
@click.option("--dry-run", is_flag=True, help="Search, but save no profile.")
@shared.model_options
def tune(labels: tuple[Path, ...], out: Path, **given: Any) -> None:
    """Find the grounded method's best settings for a model on labelled photos, and use them from now on."""
    from flb_edge.evaluation import table, tuning
    from flb_edge.evaluation.arms import BASELINE, Arm
    from flb_edge.evaluation.benchmark import Sources
    from flb_edge.evaluation.experiment import Experiment
    from flb_edge.evaluation.scorers.chair import Chair
    from flb_edge.store import profiles

    grid = {name: _values(name, given[name]) for name in ("confidence", "gamma", "lam", "beta")}
    chair = Chair(Sources(labels, given["photos"], given["synonyms"]))
    options = CaptionOptions(length=given["length"], detail=given["detail"])
    embeddings = given["embeddings"] or out / "embeddings"
    experiment = Experiment("chair", chair.items[: given["limit"]], [], [0], options, out, embeddings)
    experiment.check()
    rows: dict[str, table.Row] = {}
    with shared.open_model(given) as model:
        start = profiles.shipped_profile(model.files)  # not an earlier result, so that a search can resume

        def measure(arms: list[Arm]) -> dict[str, dict[str, float]]:
            results = carry_out(replace(experiment, arms=arms, profile=start), model)
            rows.update({row.arm: row for row in table.build_table(chair, table.by_arm(results), BASELINE)})
            return {arm: {name: each.value for name, each in row.scores.items()} for arm, row in rows.items()}

        best = tuning.search(start, grid, measure)
    print_table(table.cells(chair, list(rows.values())))
    print_json(profiles.tuned(best))
    if not given["dry_run"]:
        tell(f"saved {profiles.save_profile(model.files, best)}; delete it to go back")


def _values(name: str, text: str) -> list[float]:
    try:
        values = [float(value) for value in listed(text) or [""]]
    except ValueError as error:
        raise UsageError(f"the values of {name} must be numbers with commas between, not {text!r}") from error
    for value in values:
        changes: dict[str, Any] = {name: value}
        Profile(**changes)  # refuses one that is out of range
    return values
