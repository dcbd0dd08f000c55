"""flb-edge caption"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache, partial
from typing import Any

import click

from flb_edge.caption import Caption
from flb_edge.commands import shared
from flb_edge.commands.console import print_json, printable, tell
from flb_edge.errors import InputError, UsageError
from flb_edge.options import CaptionOptions, DeviceOptions, Length, Method


@click.command()
@click.argument("paths", nargs=-1, required=True)
@click.option(
    "--length", type=shared.choice(Length), help="One sentence, two to four (default), or 130 words."
)
@click.option("--prompt", help="Ask this instead of asking for a caption.")
@click.option("--max-tokens", type=int, help="Stop at the last whole sentence within this many tokens.")
@click.option("--method", type=shared.choice(Method), help="How to decode.  [default: grounded]")
@click.option("--temperature", type=float, help="0 (default) is greedy; 1 is the plain softmax.")
@click.option("--seed", type=int, help="For temperatures above 0.  [default: 0]")
@shared.decoding_options
@shared.model_options
@shared.json_option
def caption(paths: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Caption images. A path of - reads one from stdin."""
    from flb_edge.captioner import Captioner
    from flb_edge.images import WORKING_SIDE, load_image

    options = shared.settings_from(CaptionOptions, given)
    shared.settings_from(DeviceOptions, given)
    if paths.count("-") > 1:
        raise UsageError("stdin holds one image, so give - only once")
    failed = False
    with ExitStack() as stack:
        # Opened for the first good image, so that a mistyped name starts no download.
        model = cache(lambda: stack.enter_context(shared.open_model(given)))
        for path in paths:
            try:
                image = load_image(sys.stdin.buffer if path == "-" else path, max_side=WORKING_SIDE)
                events = model().run(partial(Captioner.write, image=image, options=options))
                _print(events, path, as_json, labelled=len(paths) > 1)
            except InputError as error:
                failed = True
                tell(f"{path}: {error}")
                if as_json:
                    print_json({"file": path, "error": str(error)})
    sys.exit(int(failed))


def _print(events: Iterator[object], path: str, as_json: bool, labelled: bool) -> None:
    label = f"{printable(path)}: " if labelled else ""
    streams = sys.stdout.isatty() and not as_json
    line_is_open = False
    try:
        for event in events:
            if isinstance(event, Caption):
                if as_json:
                    print_json(as_record(path, event))
                elif not streams:
                    click.echo(label + event.text)
            elif isinstance(event, str):
                if streams:
                    click.echo(event if line_is_open else label + event, nl=False)
                    line_is_open = True
            elif line_is_open:  # the caption starts again on the CPU
                click.echo()
                line_is_open = False
    finally:
        if line_is_open:
            click.echo()


def as_record(path: str, caption: Caption) -> dict[str, object]:
    details = asdict(caption)
    return {"file": path, "caption": details.pop("text"), **details, "seconds": round(caption.seconds, 3)}
