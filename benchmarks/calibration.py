"""Fits the weights that turn a claim's evidence into its chance of being true, for one model.

`collect MODEL FILE PHOTO...` writes a line for each sentence that the default method drafts. A rater looks at
each photo, and sets each line's "false" to the [start, end] of every untrue stretch of its text.
`fit FILE` then prints the table for the model's catalogue entry.
"""

import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from flb_edge import Captioner
from flb_edge.decoding.grounded.composer import Composer
from flb_edge.decoding.grounded.evidence import UNCALIBRATED
from flb_edge.decoding.interface import ImageContext, Program
from flb_edge.engine.scheduler import Task, run_tasks
from flb_edge.media.images import load_photo
from flb_edge.options import CaptionOptions, Profile

Row = dict[str, Any]
_RIDGE = 8.0  # holds a weight near the uncalibrated one while few labels bear on it
_FOLDS = 5


def drafted(image_context: ImageContext, profile: Profile, name: str) -> Program[list[Row]]:
    composer = Composer(image_context, CaptionOptions(), profile)
    yield from composer.compose("long")
    rows = []
    with closing(composer.checker.verifier):
        for candidate in composer.considered:
            yield from composer.checker.ask_about(each.claim for each in composer.checker.evidence(candidate))
            claims = [
                [each.claim.start, each.claim.end, {k: round(v, 2) for k, v in each.features.items() if v}]
                for each in composer.checker.evidence(candidate)
            ]
            rows.append({"file": name, "text": candidate.sentence.text, "false": None, "claims": claims})
    return rows


def regression(
    names: list[str], features: NDArray[np.float64], is_true: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Logistic, by Newton's method."""
    prior = np.array([UNCALIBRATED[name] for name in names])
    weights = np.zeros(len(names))
    for _ in range(25):
        chances = 1 / (1 + np.exp(-features @ weights))
        curvature = (features.T * chances * (1 - chances)) @ features + _RIDGE * np.eye(len(weights))
        weights += np.linalg.solve(curvature, features.T @ (is_true - chances) - _RIDGE * (weights - prior))
    return weights


@click.group()
def main() -> None:
    """See this file's first lines."""


@main.command()
@click.argument("model")
@click.argument("out", type=click.Path(path_type=Path))
@click.argument("photos", nargs=-1, type=click.Path(path_type=Path))
def collect(model: str, out: Path, photos: tuple[Path, ...]) -> None:
    with Captioner(model) as captioner, out.open("x", encoding="utf-8") as file:

        def tasks() -> Iterator[list[Task[list[Row]]]]:
            for photo in photos:
                image_context = captioner._session.model.open_image(load_photo(photo), "low")
                yield [
                    Task(image_context, drafted(image_context, captioner._session.profile, photo.name), 300)
                ]

        for _, rows in run_tasks(captioner._session.model, tasks(), 4):
            assert isinstance(rows, list)
            file.writelines(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)


@main.command()
@click.argument("labelled", type=click.Path(path_type=Path))
def fit(labelled: Path) -> None:
    rows = [row for row in map(json.loads, labelled.read_bytes().splitlines()) if row["false"] is not None]
    claims = [(row, *claim) for row in rows for claim in row["claims"]]
    names = sorted({name for *_, features in claims for name in features})
    features = np.array([[claim[-1].get(name, 0) for name in names] for claim in claims])
    is_true = np.array(
        [not any(a < end and start < b for a, b in row["false"]) for row, start, end, _ in claims]
    )
    folds = np.unique([row["file"] for row, *_ in claims], return_inverse=True)[1] % _FOLDS
    held_out = np.zeros(len(claims))
    for fold in range(_FOLDS):
        held_out[folds == fold] = features[folds == fold] @ regression(
            names, features[folds != fold], is_true[folds != fold]
        )
    is_later = features[:, names.index("later")] > 0
    for kind in ("thing", "attribute", "count", "action", "relation", "name", "reading"):
        for where, chosen in (("first", ~is_later), ("later", is_later)):
            chosen = chosen & (features[:, names.index(kind)] > 0)
            true, false = held_out[chosen & is_true], held_out[chosen & ~is_true]
            auroc = f"{(true[:, None] > false).mean():.2f}" if len(true) and len(false) else "unknown"
            click.echo(
                f"# {kind}, {where}: {len(false)} false of {chosen.sum()}, held-out AUROC {auroc}", err=True
            )
    click.echo("[profile.calibration]")
    for name, weight in zip(names, regression(names, features, is_true), strict=True):
        click.echo(f"{name} = {weight:.2f}")


if __name__ == "__main__":
    main()
