"""The flb-edge command, with a stopwatch round each phase. It ends by printing what they saw."""

import atexit
import json
import time
from collections.abc import Callable
from typing import Any

from flb_edge.commands.main import main
from flb_edge.decoding.interface import Read
from flb_edge.engine.context import Context
from flb_edge.engine.loop import Loop
from flb_edge.engine.projector import ImageChunk, Projector
from flb_edge.media import images

Work = tuple[str, int, int]  # a phase, the tokens that it ran, and how many of them gave logits
spans: list[tuple[str, int, int, float, float]] = []
is_checking = False


def watch(owner: object, name: str, describe: Callable[..., Work]) -> None:
    original = getattr(owner, name)

    def watched(*arguments: Any, **keywords: Any) -> Any:
        work, started = describe(*arguments), time.time()
        result = original(*arguments, **keywords)
        spans.append((*work, started, time.time()))
        return result

    setattr(owner, name, watched)


def text_pass(context: Context, entries: list[Any], checkpoint: object) -> Work:
    outputs = sum(entry.wants_logits for entry in entries)
    return (
        "checks" if is_checking else "tokens" if outputs == len(entries) else "prompt",
        len(entries),
        outputs,
    )


def next_round(loop: Loop[Any, Any]) -> Work:
    global is_checking
    is_checking = any(isinstance(task.request, Read) for task in loop._tasks.values())
    return "round", 0, 0


if __name__ == "__main__":
    watch(images, "load_media", lambda *_: ("image", 0, 0))
    watch(Projector, "prepare", lambda *_: ("image", 0, 0))
    watch(Projector, "encode", lambda *_: ("encoder", 0, 0))
    watch(ImageChunk, "feed", lambda chunk, *_: ("prompt", chunk.cells, 0))
    watch(Context, "decode", text_pass)
    watch(Loop, "_answer_requests", next_round)
    atexit.register(lambda: print(json.dumps(spans)))
    main()
