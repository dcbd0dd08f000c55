"""flb-edge train"""

from pathlib import Path

import click

from flb_edge.commands.console import progress_bar, tell
from flb_edge.commands.score import PATH
from flb_edge.errors import InputError, UsageError
from flb_edge.store.catalogue import DEFAULT_ENCODER

_FEWEST_EXAMPLES = 8


@click.command()
@click.argument("labels", type=PATH)
@click.option("--out", type=PATH, required=True, help="The new evaluator's file, which must not exist.")
@click.option("--photos", type=PATH, help="The photos' folder.  [default: beside the labels]")
@click.option("--pairs", type=PATH, help="Ready-made true and false captions, beside those generated.")
@click.option(
    "--negatives",
    type=click.IntRange(0),
    default=2,
    show_default=True,
    help="False captions to generate for each photo.",
)
@click.option("--encoder", default=DEFAULT_ENCODER, show_default=True, help="A CLIP-type model.")
@click.option("--features", type=PATH, help="Keep the frozen features here.  [default: OUT.features]")
def train(
    labels: Path,
    out: Path,
    photos: Path | None,
    pairs: Path | None,
    negatives: int,
    encoder: str,
    features: Path | None,
) -> None:
    """Train the evaluator of `flb-edge check` on captioned photos. Needs the adapt extra.

    LABELS is JSON Lines with file_name and captions, or a folder of photos with .txt or .caption files.
    """
    from flb_edge.adapt import training
    from flb_edge.adapt.encoders import Encoders
    from flb_edge.adapt.features import FeatureStore
    from flb_edge.evaluation.training_data import CaptionedPhotos

    if out.exists():
        raise UsageError(f"{out} exists, so it is left alone")
    captioned = (
        CaptionedPhotos.in_folder(labels) if labels.is_dir() else CaptionedPhotos.listed(labels, photos)
    )
    examples = captioned.generated(negatives) + (captioned.pairs(pairs) if pairs else [])
    if len(examples) < _FEWEST_EXAMPLES:
        raise InputError(
            f"{labels} gives {len(examples)} examples; training needs {_FEWEST_EXAMPLES}, and wants thousands"
        )
    encoders = Encoders(encoder)
    examples = [each.within(encoders.pieces) for each in examples]
    images, texts = (
        {each.photo for each in examples},
        {text for each in examples for text in (each.true, each.false)},
    )
    with progress_bar("encoding", len(images) + len(texts)) as tick:
        triplets = training.encode(
            examples, FeatureStore(encoders, features or Path(f"{out}.features"), tick)
        )
    trained_on = f"{len(examples)} pairs for {len(images)} photos of {labels.name}"
    tell(f"training on {trained_on}")
    training.train(triplets, encoders.name, trained_on).save(out)
