"""flb-edge explain"""

import shutil
import sys
import textwrap
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from flb_edge.commands import shared
from flb_edge.commands.console import print_json, printable, write_page
from flb_edge.errors import InputError
from flb_edge.options import CaptionOptions, Length

if TYPE_CHECKING:
    from flb_edge.decoding.writing import Written
    from flb_edge.runtime.explanation import Explanation


@click.command()
@click.argument("path")
@click.option("--length", type=shared.choice(Length), help="The captions' length.  [default: medium]")
@click.option(
    "--html", type=click.Path(path_type=Path), help="Also write a page with the photo to this file."
)
@shared.decoding_options
@shared.model_options
@shared.json_option
def explain(path: str, html: Path | None, as_json: bool, **given: Any) -> None:
    """Show a photo's caption beside what the model writes by itself, and why they differ."""
    from dataclasses import asdict

    from flb_edge import pages
    from flb_edge.media.images import WORKING_SIDE, load_image
    from flb_edge.runtime import explanation

    options = shared.settings_from(CaptionOptions, given)
    try:
        image = load_image(sys.stdin.buffer if path == "-" else path, max_side=WORKING_SIDE)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    with shared.open_model(given) as model:
        *_, found = model.run(partial(explanation.explain, image=image, options=options))
    assert isinstance(found, explanation.Explanation)
    if as_json:
        print_json({"file": path, **asdict(found)})
    else:
        _print_side_by_side(found)
    if html:
        photo = pages.data_url(load_image(image, max_side=pages.PHOTO_SIDE))
        write_page(
            html, pages.render("explanation.html", file=Path(path).name, image=photo, explanation=found)
        )


def _print_side_by_side(found: "Explanation") -> None:
    width = max(20, min(60, (shutil.get_terminal_size().columns - 3) // 2))
    marked = "".join(f"[{text}]" if is_boosted else text for text, is_boosted in found.stretches)
    heading = "WITH CHECKING" if found.grounded.checked else "COULD NOT BE CHECKED"
    ours = [heading, *_column(marked, found, found.grounded, width)]
    plain = ["THE MODEL BY ITSELF", *_column(found.plain.text, found, found.plain, width)]
    for left, right in zip_longest(ours, plain, fillvalue=""):
        click.echo(f"{left:<{width}}   {right}".rstrip())
    for note in found.notes:
        click.echo("\n" + textwrap.fill(note, 2 * width + 3))
    if found.grounded.dropped:
        click.echo("\nLeft out of the checked caption:")
    for dropped in found.grounded.dropped:
        click.echo(f"  {printable(dropped.text)}\n    {printable(found.reason(dropped))}")


def _column(text: str, found: "Explanation", written: "Written", width: int) -> list[str]:
    from flb_edge.runtime.explanation import percent

    objects = [
        f"{percent(each.confidence):>4}  {printable(each.name)}{', doubtful' * (each.confidence < mark)}"[
            :width
        ]
        for each, mark in found.with_pass_marks(written)
    ]
    return [*textwrap.wrap(printable(text), width), "", *objects]
