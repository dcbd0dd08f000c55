"""Decides which photos need a caption, before any model is loaded."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from flb_edge.collection.sidecars import Sidecars, TextSidecars
from flb_edge.collection.walk import Photo, find_photos
from flb_edge.collection.write_options import WriteOptions
from flb_edge.errors import InputError
from flb_edge.media import file_kinds
from flb_edge.store.atomic import is_read_only

_NOT_READ = {
    **dict.fromkeys(file_kinds.RAW, "camera RAW file"),
    **dict.fromkeys(file_kinds.VIDEO, "video"),
    **{end: f"{end[1:].upper()} picture" for end in file_kinds.OTHER_PICTURE},
}


@dataclass
class Plan:
    photos: list[Photo] = field(default_factory=list)
    repairs: list[Photo] = field(default_factory=list)
    skipped: int = 0
    passed_over: Counter[str] = field(default_factory=Counter)  # by kind
    failures: list[tuple[str, str]] = field(default_factory=list)  # path and cause


def open_sidecars(options: WriteOptions, model: str) -> Sidecars | None:
    if options.write == "xmp":
        from flb_edge.collection.xmp import XmpSidecars

        return XmpSidecars(options, model)
    if options.write == "jsonl":
        from flb_edge.collection.metadata import MetadataSidecars

        return MetadataSidecars(options, model)
    return TextSidecars(options, model) if options.write else None


def make_plan(
    paths: Sequence[str], recursive: bool, shard: tuple[int, int], sidecars: Sidecars | None
) -> Plan:
    plan = Plan()
    photos = list(_readable_kinds(paths, recursive, shard, plan))
    # Over all shards, since the two photos may fall into different ones.
    rivals = _rivals(photos, sidecars) if sidecars else {}
    is_writable = cache(_is_writable)
    for photo in photos:
        if not photo.in_shard(*shard):
            continue
        try:
            if sidecars is None:
                plan.photos.append(photo)
            elif photo in rivals:
                raise InputError(
                    f"it and {rivals[photo].path} both want {sidecars.target(photo)}; rename one"
                )
            elif not (need := sidecars.need(photo)):
                plan.skipped += 1
            elif not is_writable((target := Path(sidecars.target(photo))).absolute().parent):
                raise InputError("its sidecar's folder is read-only; use --out-dir")
            elif is_read_only(target):
                raise InputError(f"{target} is left untouched: it is read-only")
            else:
                (plan.photos if need == "caption" else plan.repairs).append(photo)
        except InputError as error:
            plan.failures.append((photo.path, str(error)))
        except OSError as error:
            plan.failures.append((photo.path, f"cannot read {error.filename}: {error.strerror}"))
    return plan


def _readable_kinds(
    paths: Sequence[str], recursive: bool, shard: tuple[int, int], plan: Plan
) -> Iterator[Photo]:
    """Notes the others in `plan`."""
    named = {Photo(*os.path.split(path)) for path in paths}
    for found in find_photos(paths, recursive, (*file_kinds.PHOTO, *_NOT_READ)):
        if not isinstance(found, Photo):
            plan.failures.append((found[0], str(found[1])))
            continue
        extension = os.path.splitext(found.name)[1].lower()  # noqa: PTH122
        kind = _NOT_READ.get(extension)
        if kind is None or (found in named and extension in file_kinds.OTHER_PICTURE):  # it may decode
            yield found
        elif found.in_shard(*shard):
            if found in named:
                plan.failures.append((found.path, f"{kind}s are not supported"))
            else:
                plan.passed_over[kind] += 1


def _rivals(photos: Sequence[Photo], sidecars: Sidecars) -> dict[Photo, Photo]:
    """For each photo whose sidecar another wants too, one such other."""
    claims: defaultdict[str, list[tuple[str, Photo]]] = defaultdict(list)
    real = cache(os.path.realpath)
    for photo in photos:
        folder, name = os.path.split(sidecars.claim(photo))
        claim = f"{real(folder)}/{name}"
        claims[unicodedata.normalize("NFC", claim).casefold()].append((claim, photo))
    return {
        photo: other
        for alike in claims.values()
        for claim, photo in alike
        for other_claim, other in alike
        if other is not photo and (claim == other_claim or _ignores_case(Path(claim).parent))
    }


def _nearest_existing(folder: Path) -> Path:
    return next(place for place in (folder, *folder.parents) if place.exists())


def _is_writable(folder: Path) -> bool:
    return os.access(_nearest_existing(folder), os.W_OK)


def _ignores_case(folder: Path) -> bool:
    """As on macOS, Windows and memory cards."""
    folder = _nearest_existing(folder)
    names = (
        entry for entry in folder.iterdir() if entry.name.isascii() and entry.name.swapcase() != entry.name
    )
    sample = next(names, folder)
    twin = sample.with_name(sample.name.swapcase())
    return twin != sample and twin.exists() and twin.samefile(sample)
