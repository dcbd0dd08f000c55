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


@click.command()
@click.argument("path")
@click.option("--length", type=shared.choice(Length), help="[default: medium]")
@click.option(
    "--html", type=click.Path(path_type=Path), help="Also write a page with the photo to this file."
)
@shared.decoding_options
@shared.model_options
@shared.json_option
def explain(path: str, html: Path | None, as_json: bool, **given: Any) -> None:
    """Show a photo's plain and grounded captions side by side, and why they differ."""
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
        _print_side_by_side(found.plain, found.grounded)
    if html:
        photo = pages.data_url(load_image(image, max_side=640))
        write_page(
            html, pages.render("explanation.html", file=Path(path).name, image=photo, explanation=found)
        )


def _print_side_by_side(plain: "Written", grounded: "Written") -> None:
    width = max(20, min(60, (shutil.get_terminal_size().columns - 3) // 2))
    for left, right in zip_longest(_column(plain, width), _column(grounded, width), fillvalue=""):
        click.echo(f"{left:<{width}}   {right}".rstrip())
    if any(piece.instead_of for piece in grounded.pieces):
        click.echo("\n[chosen|displaced] marks each token that the boost changed.")
    if grounded.dropped:
        click.echo("\nTaken back:")
    for dropped in grounded.dropped:
        click.echo(printable(f"  {dropped.text} ({dropped.why})"))


def _column(written: "Written", width: int) -> list[str]:
    marked = "".join(
        f"{' ' * piece.text.startswith(' ')}[{piece.text.strip()}|{piece.instead_of}]"
        if piece.instead_of
        else piece.text
        for piece in written.pieces
    )
    objects = [
        f"{sighting.confidence:.2f}  {printable(sighting.name)}"[:width] for sighting in written.objects
    ]
    return [written.method.upper(), *textwrap.wrap(printable(marked or written.text), width), "", *objects]
