"""Times a model on a fixed amount of work, so that devices and builds compare."""

import sys
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from statistics import median

import psutil
from PIL import Image

from flb_edge.decoding.interface import ImageContext, Logits, Program, Rule
from flb_edge.decoding.methods import rule_for, start_draft
from flb_edge.errors import InputError
from flb_edge.options import CaptionOptions, Detail
from flb_edge.runtime.batching import WIDTH
from flb_edge.runtime.session import Session

_ROUNDS = 3


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    first_token: float
    token: float  # each later one
    rule: float  # the rule's part of that

    @classmethod
    def median_of(cls, timings: Sequence["Timing"]) -> "Timing":
        return cls(*map(median, zip(*(vars(timing).values() for timing in timings), strict=True)))


def timed(context: ImageContext, options: CaptionOptions, rule: Rule) -> Program[Timing]:
    """Writes all of `options.max_tokens`, even if the model would rather stop."""
    in_rule = 0.0

    def timed_rule(tokens: Sequence[int], logits: Sequence[Logits]) -> Logits:
        nonlocal in_rule
        started = time.perf_counter()
        adjusted = rule(tokens, logits)
        in_rule += (time.perf_counter() - started) * bool(tokens)
        return adjusted

    times = [time.perf_counter()]
    with closing(start_draft(context, options, timed_rule)) as draft:
        if (room := draft.branches[0].room) < (options.max_tokens or 0):
            raise InputError(f"only {room} tokens fit in the model's context")
        while not (yield from draft.write_token(may_end=False)):
            times.append(time.perf_counter())
    later = len(times) - 2
    return Timing(times[1] - times[0], (times[-1] - times[1]) / later, in_rule / later)


def measure(
    session: Session, image: Image.Image, detail: Detail, tokens: int, photos: int
) -> Generator[dict[str, object], None, None]:
    """Figures as they are found. The first come at once, which tells the caller when loading ended."""
    from flb_edge.engine.scheduler import Task, run_tasks

    yield {"model": session.files.name, "device": session.device, "threads": session.model.llama.n_threads}
    options = CaptionOptions(method="flb", length="long", max_tokens=tokens)

    def run(count: int) -> list[Timing]:
        contexts = (session.model.open_image(image, detail) for _ in range(count))
        tasks = ([Task(context, timed(context, options, rule_for(options)), tokens)] for context in contexts)
        timings = []
        with session.exclusive():
            for _, outcome in run_tasks(session.model, tasks, min(count, WIDTH)):
                if isinstance(outcome, InputError):
                    raise outcome
                timings.append(outcome)
        return timings

    alone = Timing.median_of([timing for _ in range(_ROUNDS) for timing in run(1)])
    yield {
        "first_token_seconds": round(alone.first_token, 2),
        "tokens_per_second": round(1 / alone.token, 1),
        "flb_percent": round(100 * alone.rule / alone.token, 2),
        "peak_mb": _peak_mb(),
    }
    started = time.perf_counter()
    run(photos)
    yield {
        "photos_per_minute": round(60 * photos / (time.perf_counter() - started), 1),
        "folder_peak_mb": _peak_mb(),
    }


def _peak_mb() -> int:
    if sys.platform == "win32":
        return round(psutil.Process().memory_info().peak_wset / 1e6)
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6)
