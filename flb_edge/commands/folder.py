"""flb-edge caption, for folders and for writing captions to files."""

import errno
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import click
from tqdm import tqdm

from flb_edge.collection.plan import make_plan, open_sidecars
from flb_edge.collection.sidecars import Sidecars
from flb_edge.collection.walk import Photo
from flb_edge.collection.write_options import WriteOptions
from flb_edge.commands import shared
from flb_edge.commands.console import print_caption, print_failure, print_json, printable, progress_bar, tell
from flb_edge.errors import FLBError, InputError, UsageError
from flb_edge.options import CaptionOptions
from flb_edge.results import Caption
from flb_edge.runtime.session import Session
from flb_edge.runtime.supervisor import Restart
from flb_edge.store.resolve import stored_name


def caption_collection(
    paths: Sequence[str], options: CaptionOptions, writing: WriteOptions, given: dict[str, Any]
) -> bool:
    """Returns whether all went well."""
    as_json = given["as_json"]
    sidecars = open_sidecars(writing, stored_name(given["model"]).replace("\\", "/").rpartition("/")[2])
    plan = make_plan(paths, given["recursive"], _read_shard(given["shard"]), sidecars)
    counts = Counter(done=0, skipped=plan.skipped, failed=len(plan.failures))
    for path, cause in plan.failures:
        print_failure(path, cause, as_json)
    if given["dry_run"]:
        for photo in plan.repairs + plan.photos:
            _print_intention(photo, sidecars, as_json)
        intended = {"to do": len(plan.photos), "skipped": plan.skipped, "failed": len(plan.failures)}
        tell(
            _summary(intended | ({"to repair": len(plan.repairs)} if plan.repairs else {}), plan.passed_over)
        )
        return not counts["failed"]
    if not (plan.photos or plan.repairs or any(counts.values()) or given["recursive"]):
        tell("found no photos; --recursive also looks in the folders below")
    try:
        with progress_bar("repairing", len(plan.repairs), quiet=not plan.repairs) as tick:
            for photo in plan.repairs:
                assert sidecars is not None
                with tqdm.external_write_mode():
                    status = _store(sidecars.repair, photo, sidecars, as_json)
                counts["repaired" if status == "done" else status] += 1
                tick()
        with progress_bar("captioning", len(plan.photos), quiet=not plan.photos) as tick:
            for photo, outcome in _captions(plan.photos, options, given):
                with tqdm.external_write_mode():
                    counts[_deliver(photo, outcome, sidecars, writing, as_json)] += 1
                tick()
    finally:
        tell(_summary(counts, plan.passed_over))
    return not counts["failed"]


def _captions(
    photos: list[Photo], options: CaptionOptions, given: dict[str, Any]
) -> Iterator[tuple[Photo, Caption | InputError]]:
    if not photos:
        return
    remaining = deque(photos)
    with shared.open_model(given) as model:
        while remaining:
            job = partial(Session.write_many, images=[photo.path for photo in remaining], options=options)
            for event in model.run(job):
                if isinstance(event, Restart):  # with only what is left
                    break
                yield remaining.popleft(), event[1]


def _deliver(
    photo: Photo,
    outcome: Caption | InputError,
    sidecars: Sidecars | None,
    writing: WriteOptions,
    as_json: bool,
) -> str:
    if isinstance(outcome, InputError):
        print_failure(photo.path, str(outcome), as_json)
        return "failed"
    status = (
        _store(partial(sidecars.write, caption=outcome), photo, sidecars, as_json) if sidecars else "done"
    )
    if status == "done" and (as_json or not sidecars):
        print_caption(photo.path, replace(outcome, text=writing.around(outcome.text)), as_json, labelled=True)
    return status


def _store(write: Callable[[Photo], bool], photo: Photo, sidecars: Sidecars, as_json: bool) -> str:
    try:
        return "done" if write(photo) else "skipped"
    except InputError as error:
        cause = str(error)
    except OSError as error:
        cause = f"cannot write {sidecars.target(photo)}: {error.strerror}"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # every later photo would fail too
            raise FLBError(f"{cause}; make room and run the command again") from error
    print_failure(photo.path, cause, as_json)
    return "failed"


def _summary(counts: Mapping[str, int], passed_over: Counter[str]) -> str:
    line = ", ".join(f"{count} {what}" for what, count in counts.items())
    kinds = ", ".join(f"{count} {kind}{'s' * (count > 1)}" for kind, count in passed_over.most_common())
    return f"{line}; passed over {kinds}" if kinds else line


def _print_intention(photo: Photo, sidecars: Sidecars | None, as_json: bool) -> None:
    target = sidecars.target(photo) if sidecars else None
    if as_json:
        print_json({"file": photo.path, "target": target})
    else:
        click.echo(printable(f"{photo.path} -> {target}" if target else photo.path))


def _read_shard(text: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", (text or "1/1").strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard must be K/N with K from 1 to N, not {text!r}")
    return int(match[1]), int(match[2])
