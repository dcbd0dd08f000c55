"""Seconds for a caption, grounded and plain greedy in turns: `python -m benchmarks grounded_time PHOTOS`."""

import sys
from statistics import mean
from typing import get_args

from benchmarks.common import photos_in, publish
from flb_edge import Captioner
from flb_edge.options import Length, Method

COUNTS = {"short": 4, "medium": 4, "long": 10}


def main(folder: str) -> None:
    figures = {}
    with Captioner(device="cpu") as captioner:
        captioner.caption(photos_in(folder, 1)[0], length="short")
        for length in get_args(Length):
            seconds: dict[Method, list[float]] = {"plain": [], "grounded": []}
            for photo in photos_in(folder, COUNTS[length]):
                for method, times in seconds.items():
                    times.append(captioner.caption(photo, method=method, length=length).seconds)
            plain, grounded = map(mean, seconds.values())
            means = {"plain_s": plain, "grounded_s": grounded, "ratio": grounded / plain}
            figures[length] = {"photos": COUNTS[length]} | {name: round(x, 2) for name, x in means.items()}
    publish("grounded_time", figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
