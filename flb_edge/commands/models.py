"""flb-edge models"""

from pathlib import Path

import click

from flb_edge.commands import shared
from flb_edge.commands.console import download_progress, print_json, print_table, printable, tell
from flb_edge.store.catalogue import DEFAULT_MODEL


@click.group(invoke_without_command=True)
@click.pass_context
def models(context: click.Context) -> None:
    """List, download, remove, export and import models."""
    if context.invoked_subcommand is None:
        context.invoke(list_models)


@models.command("list")
@shared.json_option
def list_models(as_json: bool) -> None:
    """Show the catalogue, and what is stored."""
    from dataclasses import asdict

    from flb_edge.store.inventory import inventory

    rows = [("NAME", "SIZE", "LICENCE", "STORED", "TESTED")]
    for item in inventory():
        if as_json:
            print_json(asdict(item))
        tested = "yes" if item.tested else "not yet run"
        rows.append((item.name, f"{item.size_mb} MB", item.licence or "?", item.state, tested))
    if not as_json:
        print_table(rows)


@models.command()
@click.argument("name", default=DEFAULT_MODEL)
def pull(name: str) -> None:
    """Download a model now, or check a stored one and repair it."""
    from flb_edge.store import resolve

    with download_progress() as progress:
        files = resolve.pull(resolve.stored_name(name), progress=progress)
    click.echo(printable(str(files.model.parent)))


@models.command()
@click.argument("name")
def remove(name: str) -> None:
    """Delete a stored model."""
    from flb_edge.store import resolve, storage

    storage.remove(resolve.stored_name(name))
    tell(f"removed {name}")


@models.command()
@click.argument("name")
@click.argument("destination", type=click.Path(path_type=Path))
def export(name: str, destination: Path) -> None:
    """Check a stored model and copy it into DESTINATION, for a machine with no network."""
    from flb_edge.store import resolve, transfer

    click.echo(printable(str(transfer.export_model(resolve.stored_name(name), destination))))


@models.command("import")
@click.argument("folder", type=click.Path(path_type=Path))
def import_(folder: Path) -> None:
    """Check and store an exported model."""
    from flb_edge.store import transfer

    tell(f"stored {transfer.import_model(folder)}")
