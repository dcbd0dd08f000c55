"""Photos a minute, as a folder and one by one on a warm model: `python -m benchmarks folder_speed PHOTOS`."""

import sys
from functools import partial
from pathlib import Path
from typing import get_args

from benchmarks.common import photos_in, publish, seconds_for
from flb_edge import Captioner
from flb_edge.options import Length, Method

# Method, length, photos as a folder, and how many of those also go one by one.
CASES: list[tuple[Method, Length, int, int]] = [
    ("flb", "long", 64, 16),
    ("flb", "short", 4, 4),
    ("grounded", "short", 12, 12),
    ("grounded", "medium", 24, 24),
    ("grounded", "long", 4, 4),
    *((method, "medium", 4, 4) for method in get_args(Method) if method not in ("grounded", "adapt")),
]


def photos_a_minute(captioner: Captioner, method: Method, length: Length, photos: list[Path]) -> float:
    return (
        60
        * len(photos)
        / seconds_for(partial(list, captioner.caption_many(photos, method=method, length=length)))
    )


def main(folder: str) -> None:
    figures = {}
    with Captioner(device="cpu") as captioner:
        captioner.caption(photos_in(folder, 1)[0], length="short")
        for method, length, count, singly in CASES:
            photos = photos_in(folder, count)
            sample = photos[:: count // singly]
            loop = (
                60 * singly / sum(captioner.caption(p, method=method, length=length).seconds for p in sample)
            )
            together = photos_a_minute(captioner, method, length, photos)
            rates = {"loop": loop, "folder": together, "ratio": together / loop}
            figures[f"{method} {length}"] = {"photos": count} | {k: round(v, 2) for k, v in rates.items()}
    publish("folder_speed", figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
