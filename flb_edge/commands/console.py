"""Results go to stdout, and everything else to stderr."""

import json
import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from flb_edge.errors import UsageError
from flb_edge.results import Caption
from flb_edge.store.progress import Progress


def printable(text: str) -> str:
    """File names and model files may hold line breaks and terminal escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def tell(message: str) -> None:
    click.echo(f"flb-edge: {printable(message)}", err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def print_caption(path: str | None, caption: Caption, as_json: bool, labelled: bool) -> None:
    if as_json:
        print_json(({"file": path} if path else {}) | caption.as_json())
    else:
        click.echo(f"{printable(str(path))}: " * labelled + caption.text)


def print_events(events: Iterator[object], path: str | None, as_json: bool, labelled: bool) -> None:
    """A caption as it is written on a terminal, and whole anywhere else."""
    streams = sys.stdout.isatty() and not as_json
    line_is_open = was_looping = False
    try:
        for event in events:
            if isinstance(event, Caption):
                was_looping = event.finish_reason == "repetition"
                if not streams:
                    print_caption(path, event, as_json, labelled)
            elif isinstance(event, str):
                if streams:
                    click.echo(
                        f"{printable(str(path))}: " * (labelled and not line_is_open) + event, nl=False
                    )
                    line_is_open = True
            elif line_is_open:  # the caption starts again on the CPU
                click.echo()
                line_is_open = False
    finally:
        if line_is_open:
            click.echo()
    if was_looping:
        tell(f"{path}: " * bool(path) + "the answer was cut off, since the model began to repeat itself")


def print_failure(path: str, cause: str, as_json: bool) -> None:
    tell(f"{path}: {cause}")
    if as_json:
        print_json({"file": path, "error": cause})


def print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def check_page(path: Path) -> None:
    """`--html photo.jpg other.jpg` is an easy slip, and must not cost a photo."""
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{path} exists and is not an HTML file, so it is left alone")


def write_page(path: Path, page: str) -> None:
    check_page(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8", errors="replace")


class LogToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        with tqdm.external_write_mode(sys.stderr):  # above any progress bar
            tell(record.getMessage())


@contextmanager
def download_progress() -> Iterator[Progress]:
    """A bar for each stage on a terminal, and a line for each stage in a log."""
    bars: dict[str, Any] = {}

    def show(stage: str, done: int, total: int) -> None:
        from tqdm import tqdm

        if stage not in bars:
            close_all()
            bars[stage] = tqdm(desc=printable(stage), total=total, unit="B", unit_scale=True, disable=None)
            if not sys.stderr.isatty():
                tell(stage)
        bars[stage].update(done - bars[stage].n)

    def close_all() -> None:
        for bar in bars.values():
            bar.close()

    try:
        yield show
    finally:
        close_all()


@contextmanager
def progress_bar(doing: str, total: int, quiet: bool = False, width: int = 1) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each piece of work. A log gets a line a minute instead of a bar."""
    from tqdm import tqdm

    started = reported = time.monotonic()
    done = 0

    def tick() -> None:
        nonlocal done, reported
        done += 1
        seconds = time_left(time.monotonic() - started, done, total, width)
        left = "" if seconds is None else f"{tqdm.format_interval(seconds)} left"
        bar.set_postfix_str(left, refresh=False)
        bar.update()
        if not quiet and not sys.stderr.isatty() and (time.monotonic() - reported > 60 or done == total):
            reported = time.monotonic()
            tell(f"{doing}: {done} of {total}{left and ', '}{left}")

    layout = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}{postfix}]"
    with tqdm(desc=doing, total=total, bar_format=layout, disable=quiet or None) as bar:
        yield tick


def time_left(elapsed: float, done: int, total: int, width: int) -> float | None:
    """From the mean rate, since work ends in bursts.

    Up to `width` pieces are under way at once. They count as half done, and at first too little is known.
    """
    if done < min(width, total):
        return None
    progress = done + min(width - 1, total - done) / 2
    return elapsed * (total / progress - 1)
