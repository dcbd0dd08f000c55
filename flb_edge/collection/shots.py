"""Which files show one shot: a JPEG or HEIC, and the RAW file or Live Photo clip of the same name."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from PIL import ExifTags

from flb_edge.collection.legacy import Legacy
from flb_edge.collection.walk import Photo
from flb_edge.errors import InputError
from flb_edge.media import file_kinds
from flb_edge.media.images import opened

_FROM_CAMERAS = (".jpg", ".jpeg", ".heic", ".heif", ".hif")
_LIVE_PHOTO_SECONDS = 6  # they last about three
_APPLES_NOTE = b"Apple iOS"


def namesakes(photos: Sequence[Photo]) -> dict[Photo, Photo]:
    """For each RAW file or clip, the file of the same name that is read in preference to it, if any."""
    real = cache(os.path.realpath)

    def stem(photo: Photo) -> tuple[str, str]:
        folder, name = os.path.split(photo.path)
        return real(folder), name.rpartition(".")[0]

    others = [photo for photo in photos if photo.extension in file_kinds.RAW + file_kinds.VIDEO]
    if not others:
        return {}
    best = {stem(photo): photo for photo in sorted(photos, key=_preference, reverse=True)}
    return {photo: best[key] for photo in others if best.get(key := stem(photo), photo) != photo}


def is_one_shot(still: Photo, other: Photo) -> bool:
    """A name is not enough, since cameras' counters start again."""
    if still.extension not in _FROM_CAMERAS + file_kinds.RAW:
        return False
    with suppress(InputError):  # each is then tried alone
        with opened(still.path) as image:
            own = Legacy.of(image)
        with opened(other.path) as image:
            theirs, clip = Legacy.of(image), image.info
        if other.extension in file_kinds.RAW:
            return len({date[:19] for date in (own.exif_date, theirs.exif_date) if date}) < 2
        note = own.exif.get(ExifTags.Base.MakerNote)
        if isinstance(note, bytes) and note.startswith(_APPLES_NOTE):
            return bool(clip["identifier"]) and clip["identifier"].encode() in note
        return bool(clip["duration"] <= _LIVE_PHOTO_SECONDS)
    return False


def _preference(photo: Photo) -> tuple[bool, bool, bool, str]:
    end = photo.extension
    return end not in _FROM_CAMERAS, end in file_kinds.VIDEO, end in file_kinds.RAW, photo.name
