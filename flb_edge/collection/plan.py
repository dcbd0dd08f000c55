"""Decides which photos need a caption, before any model is loaded."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from flb_edge.collection.shots import is_one_shot, namesakes
from flb_edge.collection.sidecars import Sidecars, TextSidecars
from flb_edge.collection.walk import Photo, find_photos
from flb_edge.collection.write_options import WriteOptions
from flb_edge.errors import InputError
from flb_edge.media import extras, file_kinds
from flb_edge.media.images import is_raw_or_video
from flb_edge.store.atomic import is_read_only

_EXTRAS = {
    **dict.fromkeys(file_kinds.RAW, "raw"),
    **dict.fromkeys(file_kinds.VIDEO, "video"),
    ".jxl": "jxl",
}
_KINDS = {
    **dict.fromkeys(file_kinds.RAW, "camera RAW file"),
    **dict.fromkeys(file_kinds.VIDEO, "video"),
    **{end: f"{end[1:].upper()} picture" for end in (".jxl", *file_kinds.OTHER_PICTURE)},
}


@dataclass
class Plan:
    photos: list[Photo] = field(default_factory=list)
    companions: dict[Photo, list[Photo]] = field(default_factory=dict)  # which get that photo's caption
    repairs: list[Photo] = field(default_factory=list)
    skipped: int = 0
    passed_over: Counter[str] = field(default_factory=Counter)  # by kind
    missing_extras: set[str] = field(default_factory=set)
    failures: list[tuple[str, str]] = field(default_factory=list)  # path and cause


def open_sidecars(options: WriteOptions, model: str) -> Sidecars | None:
    if options.write == "xmp":
        from flb_edge.collection.xmp import XmpSidecars

        return XmpSidecars(options, model)
    if options.write == "embedded":
        from flb_edge.collection.embedding.writer import EmbeddedWriter

        return EmbeddedWriter(options, model)
    if options.write == "jsonl":
        from flb_edge.collection.metadata import MetadataSidecars

        return MetadataSidecars(options, model)
    return TextSidecars(options, model) if options.write else None


def make_plan(
    paths: Sequence[str], recursive: bool, shard: tuple[int, int], sidecars: Sidecars | None
) -> Plan:
    plan = Plan()
    is_data_set = sidecars is not None and sidecars.options.write == "jsonl"  # whose loader reads only photos
    photos = list(_readable_kinds(paths, recursive, shard, plan, {} if is_data_set else _EXTRAS))
    stills = namesakes(photos)
    # IMG_1.txt is the still's, and the other's only if they are one shot.
    sharing = {p for p, still in stills.items() if sidecars and sidecars.claim(p) == sidecars.claim(still)}
    # Over all shards, since the two photos may fall into different ones.
    rivals = _rivals([photo for photo in photos if photo not in sharing], sidecars) if sidecars else {}
    is_writable = cache(_is_writable)
    for photo in photos:
        if not stills.get(photo, photo).in_shard(*shard):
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
                cure = "" if sidecars.options.write == "embedded" else "; use --out-dir"
                raise InputError(f"the folder of {target} is read-only{cure}")
            elif is_read_only(target):
                raise InputError(f"{target} is left untouched: it is read-only")
            else:
                (plan.photos if need == "caption" else plan.repairs).append(photo)
        except InputError as error:
            plan.failures.append((photo.path, str(error)))
        except OSError as error:
            plan.failures.append((photo.path, f"cannot read {error.filename}: {error.strerror}"))
    # A still's repair reads what version 1 left in the RAW file's sidecar.
    plan.repairs.sort(key=lambda photo: photo in stills)
    _join_shots(plan, stills, sharing)
    return plan


def _join_shots(plan: Plan, stills: dict[Photo, Photo], sharing: set[Photo]) -> None:
    to_do = set(plan.photos)
    for photo in [photo for photo in plan.photos if photo in stills]:
        if (still := stills[photo]) in to_do and is_one_shot(still, photo):
            plan.companions.setdefault(still, []).append(photo)
            to_do.remove(photo)
        elif photo in sharing:
            plan.passed_over[_KINDS[photo.extension]] += 1
            to_do.remove(photo)
    plan.photos = [photo for photo in plan.photos if photo in to_do]


def _readable_kinds(
    paths: Sequence[str], recursive: bool, shard: tuple[int, int], plan: Plan, wanted: dict[str, str]
) -> Iterator[Photo]:
    """Notes the others in `plan`. `wanted` has the extra for each extension that needs one."""
    named = {Photo(*os.path.split(path)) for path in paths}
    is_installed = cache(extras.is_installed)
    for found in find_photos(paths, recursive, (*file_kinds.PHOTO, *_KINDS)):
        if not isinstance(found, Photo):
            plan.failures.append((found[0], str(found[1])))
            continue
        kind, extra = _KINDS.get(found.extension), wanted.get(found.extension)
        if kind is None or (found in named and not extra):  # it may decode
            yield found
        elif extra and is_installed(extra):
            if found.extension not in file_kinds.AMBIGUOUS or found in named or is_raw_or_video(found.path):
                yield found
        elif found.in_shard(*shard):
            if extra and found in named:
                plan.failures.append((found.path, extras.advice(extra)))
            else:
                plan.passed_over[kind] += 1
                plan.missing_extras.update([extra] if extra else [])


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
