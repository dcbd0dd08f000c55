"""flb-edge rate"""

from dataclasses import replace
from pathlib import Path

import click

from flb_edge.commands import shared
from flb_edge.commands.console import print_json, print_table, printable, tell
from flb_edge.commands.score import PATH
from flb_edge.errors import UsageError

_key_option = click.option(
    "--key",
    type=PATH,
    help="The file that says which system wrote what.  [default: DIR.key.json, beside DIR]",
)


@click.group()
def rate() -> None:
    """Have captions rated blind, by people or by models."""


@rate.command()
@click.argument("named", metavar="NAME=FILE...", nargs=-1, required=True)
@click.option("--out", metavar="DIR", type=PATH, required=True, help="A new folder for the sheets.")
@_key_option
@click.option("--photos", type=PATH, help="The pictures' folder.  [default: where each FILE says]")
@click.option("--size", type=click.IntRange(1), default=30, show_default=True, help="Pictures on a sheet.")
@click.option("--seed", default=0, show_default=True, help="Sets the order of pictures and captions.")
def sheets(
    named: tuple[str, ...], out: Path, key: Path | None, photos: Path | None, size: int, seed: int
) -> None:
    """Write sheets for raters. Each FILE is one system's output of `caption --json`."""
    from flb_edge.evaluation.rating.sheets import read_captions, write_sheets

    systems: dict[str, Path] = {}
    for name, _, file in (each.partition("=") for each in named):
        if not name or not file or name in systems:
            raise UsageError(f"give each system once, as NAME=FILE: {name or file}")
        systems[name] = Path(file).expanduser()  # not every shell does so after =
    pictures, key = read_captions(systems, photos), key or _key_beside(out)
    for sheet in write_sheets(pictures, out, key, size, seed):
        click.echo(printable(str(sheet)))
    for name in systems:
        if (count := sum(name in picture.captions for picture in pictures)) < len(pictures):
            tell(f"{name} has captions for only {count} of the {len(pictures)} pictures")
    tell(f"keep the key, {key}, away from the raters")


@rate.command()
@click.argument("sheet", type=PATH)
def check(sheet: Path) -> None:
    """Check that one sheet's answers are complete. It needs no key, and shows no scores."""
    from flb_edge.evaluation.rating.sheets import blind_marks

    click.echo(f"Complete. Pictures answered: {len({mark.file for mark in blind_marks(sheet)})}.")


@rate.command()
@click.argument("source", metavar="DIR|MARKS", type=PATH)
@_key_option
@click.option("--against", metavar="NAME", help="The baseline.  [default: the first system]")
@click.option(
    "--kinds",
    type=PATH,
    help="JSON Lines with each picture's file and kind.  [default: the word before a dash in its name]",
)
@click.option("--export", metavar="MARKS", type=PATH, help="Also write the unblinded marks, as JSON Lines.")
@shared.json_option
def report(
    source: Path,
    key: Path | None,
    against: str | None,
    kinds: Path | None,
    export: Path | None,
    as_json: bool,
) -> None:
    """Score the answered sheets in DIR, or exported marks."""
    from flb_edge.evaluation import table
    from flb_edge.evaluation.rating.marks import read_marks, write_marks
    from flb_edge.evaluation.rating.scores import Ratings, with_kinds
    from flb_edge.evaluation.rating.sheets import unblinded_marks

    marks = unblinded_marks(source, key or _key_beside(source)) if source.is_dir() else read_marks(source)
    marks = with_kinds(marks, kinds)
    ratings = Ratings(marks, against)
    tables = ratings.tables()
    if export:
        write_marks(export, marks)
    if as_json:
        for kind, rows in tables.items():
            for row in rows:
                print_json({"kind": kind} | row.as_json() | {"notes": ratings.notes})
        return
    titled = [("All pictures", [replace(row, differences=None) for row in tables[None]])]
    titled += [(f"Kind: {kind}" if kind else "All pictures, paired", rows) for kind, rows in tables.items()]
    for title, rows in titled:
        click.echo(printable(title))
        print_table(table.cells(ratings, rows))
        click.echo()
    units = "Scores are percentages of the captions, but for false claims and words. Tied ranks count half."
    click.echo("\n".join([units, printable(table.legend(tables[None])), *ratings.notes]))


def _key_beside(folder: Path) -> Path:
    return Path(f"{folder.resolve()}.key.json")
