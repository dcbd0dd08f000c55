"""flb-edge bench"""

import time
from functools import partial
from typing import Any

import click

from flb_edge.commands import shared
from flb_edge.commands.console import print_json, print_table, tell
from flb_edge.options import MAX_TOKENS, Detail

_LINES = {
    "model": "{model}",
    "device": "{device}, {threads} threads",
    "load": "{load_seconds} s",
    "first token": "{first_token_seconds} s",
    "later tokens": "{tokens_per_second} a second",
    "FLB's share": "{flb_percent}% of a token's time",
    "a folder": "{photos_per_minute} photos a minute, at {tokens} tokens each",
    "peak memory": "{peak_mb} MB for one photo, {folder_peak_mb} MB for a folder",
}


@click.command()
@click.option(
    "--tokens",
    type=click.IntRange(2, MAX_TOKENS),
    default=100,
    show_default=True,
    help="Tokens to write for each caption.",
)
@click.option(
    "--photos",
    type=click.IntRange(1, 1000),
    default=12,
    show_default=True,
    help="Photos in the timed folder.",
)
@click.option(
    "--detail",
    type=shared.choice(Detail),
    default="low",
    show_default=True,
    help="How closely the model looks.",
)
@shared.json_option
@shared.model_options
def bench(tokens: int, photos: int, detail: Detail, as_json: bool, **given: Any) -> None:
    """Measure speed and memory on this device, with --method flb."""
    from PIL import Image

    from flb_edge.evaluation.speed import measure
    from flb_edge.runtime.supervisor import Restart

    # What a picture shows does not change the work, so none needs to be shipped.
    image = Image.effect_mandelbrot((640, 480), (-2.2, -1.2, 1.0, 1.2), 50).convert("RGB")
    figures: dict[str, object] = {}
    with shared.open_model(given) as model:
        tell("measuring; other running programs will slow it")
        started = time.perf_counter()
        for found in model.run(partial(measure, image=image, detail=detail, tokens=tokens, photos=photos)):
            if isinstance(found, Restart):
                figures, started = {}, time.perf_counter()
            else:
                figures |= found
                figures.setdefault("load_seconds", round(time.perf_counter() - started, 2))
    figures |= {"detail": detail, "tokens": tokens, "photos": photos}
    if as_json:
        print_json(figures)
    else:
        print_table([(name, line.format_map(figures)) for name, line in _LINES.items()])
