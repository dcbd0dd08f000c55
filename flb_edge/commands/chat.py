"""flb-edge chat"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from flb_edge.commands import shared
from flb_edge.commands.console import print_events, tell
from flb_edge.errors import InputError, UsageError
from flb_edge.options import CaptionOptions, Length

_HELP = "/image PATH adds an image, /reset starts again, /quit or Ctrl-D ends"


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path))
@click.option("--system", help="A system prompt.")
@click.option("--length", type=shared.choice(Length), help="The most that a reply may say.  [default: long]")
@click.option("--max-tokens", type=int, help="Stop at the last whole sentence within this many tokens.")
@shared.conversation_options
@shared.json_option
@shared.decoding_options
@shared.model_options
def chat(paths: tuple[Path, ...], system: str | None, as_json: bool, **given: Any) -> None:
    """Talk about one or more images. Each line of stdin is a question.

    /image PATH adds an image, /reset starts again, and /quit or Ctrl-D ends.
    """
    from flb_edge.conversation import Conversation, Events
    from flb_edge.decoding.messages import Message
    from flb_edge.decoding.text.languages import in_english
    from flb_edge.media.images import load_photo
    from flb_edge.runtime.session import Session

    options, images = shared.settings_from(CaptionOptions, given), [load_photo(path) for path in paths]
    all_well = True
    with shared.open_model(given) as model:

        def reply(messages: Sequence[Message], options: CaptionOptions, _: bool) -> Events:
            english, _warning = in_english(messages, model.files.name)  # which it has logged
            return model.run(partial(Session.reply, messages=english, options=options))

        conversation = Conversation(reply, images, system)
        for line in _lines():
            try:
                match line.split(maxsplit=1):
                    case ["/quit" | "/exit"]:
                        break
                    case ["/reset"]:
                        conversation = Conversation(reply, images, system)
                    case ["/image", path]:
                        conversation.show(load_photo(Path(path.strip("'\"")).expanduser()))
                    case [word, *_] if word.startswith("/"):
                        raise UsageError(_HELP)
                    case [_, *_]:
                        print_events(conversation.write(line, options), None, as_json, labelled=False)
            except (InputError, UsageError) as error:
                all_well = False
                tell(str(error))
    sys.exit(0 if all_well or sys.stdin.isatty() else 1)


def _lines() -> Iterator[str]:
    if not sys.stdin.isatty():
        yield from (line.decode("utf-8-sig", errors="replace").strip() for line in sys.stdin.buffer)
        return
    with suppress(ImportError):  # Windows edits lines by itself
        import_module("readline")
    tell(_HELP)
    with suppress(EOFError):
        while True:
            yield input("> ").strip()
