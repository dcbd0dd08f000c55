"""flb-edge caption, for folders and for writing captions to files."""

import errno
import re
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from flb_edge.collection.plan import Plan, make_plan, open_sidecars
from flb_edge.collection.sidecars import Sidecars
from flb_edge.collection.walk import Photo
from flb_edge.collection.write_options import WriteOptions
from flb_edge.commands import shared
from flb_edge.commands.console import (
    check_page,
    print_caption,
    print_failure,
    print_json,
    printable,
    progress_bar,
    tell,
    write_page,
)
from flb_edge.errors import FLBError, InputError, UsageError
from flb_edge.options import CaptionOptions
from flb_edge.pages.contact_sheet import ContactSheet
from flb_edge.results import Caption
from flb_edge.runtime.batching import WIDTH
from flb_edge.runtime.session import Session
from flb_edge.runtime.supervisor import Restart, Supervisor
from flb_edge.store.resolve import stored_name


def caption_collection(
    paths: Sequence[str], options: CaptionOptions, writing: WriteOptions, given: dict[str, Any]
) -> bool:
    """Returns whether all went well."""
    if given["report"]:
        check_page(Path(given["report"]))
    shard = _read_shard(given["shard"])
    sidecars = open_sidecars(writing, stored_name(given["model"]).replace("\\", "/").rpartition("/")[2])
    plan = make_plan(paths, given["recursive"], shard, sidecars)
    run = _Run(plan, sidecars, writing, given["as_json"], ContactSheet() if given["report"] else None)
    for path, cause in plan.failures:
        run.fail(path, cause)
    if given["dry_run"]:
        run.list_intentions()
        return not plan.failures
    if not (plan.photos or plan.repairs or any(run.counts.values()) or given["recursive"]):
        tell("found no photos; --recursive also looks in the folders below")
    with ExitStack() as stack:
        if run.sheet:
            stack.enter_context(_reporting(Path(given["report"]), run.sheet))
        stack.callback(lambda: tell(_summary(run.counts, plan)))
        if sidecars:
            stack.callback(sidecars.close)
        run.repair()
        if plan.photos:
            run.caption(stack.enter_context(shared.open_model(given)), options)
    return not run.counts["failed"]


class _Run:
    def __init__(
        self,
        plan: Plan,
        sidecars: Sidecars | None,
        writing: WriteOptions,
        as_json: bool,
        sheet: ContactSheet | None,
    ) -> None:
        self.plan, self.sidecars, self.writing, self.as_json, self.sheet = (
            plan,
            sidecars,
            writing,
            as_json,
            sheet,
        )
        self.counts = Counter(done=0, skipped=plan.skipped, failed=0)

    def fail(self, path: str, cause: str) -> None:
        self.counts["failed"] += 1
        print_failure(path, cause, self.as_json)
        if self.sheet:
            self.sheet.add_failure(path, cause)

    def list_intentions(self) -> None:
        plan = self.plan
        photos = [each for photo in plan.photos for each in (photo, *plan.companions.get(photo, ()))]
        for photo in plan.repairs + photos:
            target = self.sidecars.target(photo) if self.sidecars else None
            if self.as_json:
                print_json({"file": photo.path, "target": target})
            else:
                click.echo(printable(f"{photo.path} -> {target}" if target else photo.path))
        intended = {"to do": len(photos), "skipped": plan.skipped, "failed": len(plan.failures)}
        tell(_summary(intended | ({"to repair": len(plan.repairs)} if plan.repairs else {}), plan))

    def repair(self) -> None:
        with progress_bar("repairing", len(self.plan.repairs), quiet=not self.plan.repairs) as tick:
            for photo in self.plan.repairs:
                assert self.sidecars is not None
                with tqdm.external_write_mode():
                    if self._store(self.sidecars.repair, photo):
                        self.counts["repaired"] += 1
                tick()

    def caption(self, model: Supervisor, options: CaptionOptions) -> None:
        list(model.run(partial(_get_ready, options=options)))  # so that the time left does not count loading
        photos = self.plan.photos
        while photos:
            orphans = []
            with progress_bar("captioning", len(photos), width=WIDTH) as tick:
                for photo, outcome in _captions(model, photos, options):
                    companions = self.plan.companions.get(photo, [])
                    with tqdm.external_write_mode():
                        if isinstance(outcome, InputError):
                            self.fail(photo.path, str(outcome))
                            orphans += companions
                        else:
                            self._deliver([photo, *companions], outcome)
                    tick()
            photos = orphans

    def _deliver(self, shot: list[Photo], caption: Caption) -> None:
        sidecars, done = self.sidecars, list[Photo]()
        shown = replace(caption, text=self.writing.around(caption.text))
        for photo in shot:
            if (
                sidecars is None
                or sidecars.claim(photo) in map(sidecars.claim, done)
                or self._store(partial(sidecars.write, caption=caption), photo)
            ):
                done.append(photo)
                self.counts["done"] += 1
                if self.as_json or not sidecars:
                    print_caption(photo.path, shown, self.as_json, labelled=True)
        if self.sheet and done:
            self.sheet.add([photo.path for photo in done], shown)

    def _store(self, write: Callable[[Photo], bool], photo: Photo) -> bool:
        assert self.sidecars is not None
        try:
            if write(photo):
                return True
            self.counts["skipped"] += 1
        except InputError as error:
            self.fail(photo.path, str(error))
        except OSError as error:
            cause = f"cannot write {self.sidecars.target(photo)}: {error.strerror}"
            if error.errno in (errno.ENOSPC, errno.EDQUOT):  # every later photo would fail too
                raise FLBError(f"{cause}; make room and run the command again") from error
            self.fail(photo.path, cause)
        return False


def _get_ready(session: Session, options: CaptionOptions) -> Generator[None, None, None]:
    with session.exclusive():
        session.ready_for(options)
    yield None


def _captions(
    model: Supervisor, photos: list[Photo], options: CaptionOptions
) -> Iterator[tuple[Photo, Caption | InputError]]:
    remaining = deque(photos)
    while remaining:
        job = partial(Session.write_many, images=[photo.path for photo in remaining], options=options)
        for event in model.run(job):
            if isinstance(event, Restart):  # with only what is left
                break
            yield remaining.popleft(), event[1]


@contextmanager
def _reporting(path: Path, sheet: ContactSheet) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.open("ab").close()  # so that a bad place shows before the work, and not after
    try:
        yield
    finally:
        if sheet.captions or not path.stat().st_size:  # or the last run's report stays
            write_page(path, sheet.render())


def _summary(counts: Mapping[str, int], plan: Plan) -> str:
    line = ", ".join(f"{count} {what}" for what, count in counts.items())
    kinds = ", ".join(f"{count} {kind}{'s' * (count > 1)}" for kind, count in plan.passed_over.most_common())
    advice = f"; install flb-edge[{','.join(sorted(plan.missing_extras))}]" if plan.missing_extras else ""
    return f"{line}; passed over {kinds}{advice}" if kinds else line


def _read_shard(text: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", (text or "1/1").strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard must be K/N with K from 1 to N, not {text!r}")
    return int(match[1]), int(match[2])
