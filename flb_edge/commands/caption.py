"""flb-edge caption"""

import gc
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

import click

from flb_edge.collection.write_options import Sidecar, WriteOptions
from flb_edge.commands import shared
from flb_edge.commands.console import print_events, print_failure
from flb_edge.errors import InputError, UsageError
from flb_edge.options import CaptionOptions, Length, Method
from flb_edge.runtime.device_options import DeviceOptions

_folder = shared.option_in("Folders and sidecars")
_folder_options = shared.all_of(
    _folder("--recursive", is_flag=True, help="Also look in the folders below."),
    _folder("--write", type=shared.choice(Sidecar), help="Store each caption beside its photo, or in it."),
    _folder("--out-dir", metavar="DIR", help="Write there instead, in folders like the source's."),
    _folder("--overwrite", is_flag=True, help="Replace existing captions, even a person's."),
    _folder(
        "--redo",
        is_flag=True,
        help="In XMP, replace unedited captions that flb-edge made with another model.",
    ),
    _folder("--alt-text", is_flag=True, help="In XMP, also fill IPTC's alt-text field."),
    _folder("--prefix", help="Text to put before each caption."),
    _folder("--suffix", help="Text to put after each caption."),
    _folder("--shard", metavar="K/N", help="Do only the Kth of N shares of the photos."),
    _folder("--report", metavar="FILE.html", help="Write a contact sheet of the run, least sure first."),
    _folder("--dry-run", is_flag=True, help="Only list what would be done."),
)


@click.command(cls=shared.Sectioned)
@click.argument("paths", nargs=-1, required=True)
@click.option(
    "--length",
    type=shared.choice(Length),
    help="One sentence, one to three (default), or as many as pass the check.",
)
@click.option("--prompt", help="Ask this instead of asking for a caption.")
@click.option("--max-tokens", type=int, help="Stop at the last whole sentence within this many tokens.")
@click.option("--max-chars", type=int, help="The same in characters, as for alt text.")
@click.option(
    "--method",
    type=shared.choice(Method),
    help="How to decode. Only grounded is checked.  [default: grounded]",
)
@shared.sampling_options
@shared.json_option
@_folder_options
@shared.every_methods_options
@shared.model_options
def caption(paths: tuple[str, ...], **given: Any) -> None:
    """Caption images and clips, or folders of them. A path of - reads one from stdin.

    \b
      flb-edge caption photo.jpg
      flb-edge caption photo.jpg --length short --max-chars 125
      flb-edge caption ~/Pictures --recursive --write xmp
    """
    writing = shared.settings_from(WriteOptions, given)
    options = writing.leaving_room(shared.settings_from(CaptionOptions, given))
    shared.settings_from(DeviceOptions, given)
    logging.getLogger("flb_edge.adapt").setLevel(logging.INFO)  # a line for each step
    is_collection = any(given[name] for name in ("write", "shard", "dry_run", "prefix", "suffix", "report"))
    is_collection = is_collection or any(path != "-" and Path(path).is_dir() for path in paths)
    if paths.count("-") > (not is_collection):
        raise UsageError(
            "stdin holds one image with no name: give - only once, and with no folder or its options"
        )
    if is_collection:
        from flb_edge.commands.folder import caption_collection

        sys.exit(0 if caption_collection(paths, options, writing, given) else 1)
    with _without_collecting() if len(paths) == 1 and options.method != "adapt" else nullcontext():
        sys.exit(0 if _caption_one_by_one(paths, options, given) else 1)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Imports make many objects and no garbage, and one caption makes little."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # or they would all be searched now
        gc.enable()


def _caption_one_by_one(paths: Sequence[str], options: CaptionOptions, given: dict[str, Any]) -> bool:
    """Returns whether all went well."""
    from flb_edge.media.images import WORKING_SIDE, load_media
    from flb_edge.runtime.session import Session

    all_well = True
    with ExitStack() as stack:
        # Opened for the first good image, so that a mistyped name starts no download.
        model = cache(lambda: stack.enter_context(shared.open_model(given)))
        for path in paths:
            try:
                image = load_media(sys.stdin.buffer if path == "-" else path, max_side=WORKING_SIDE)
                events = model().run(partial(Session.write, image=image, options=options))
                print_events(events, path, given["as_json"], labelled=len(paths) > 1)
            except InputError as error:
                all_well = False
                print_failure(path, str(error), given["as_json"])
    return all_well
