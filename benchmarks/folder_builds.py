"""A folder with default settings, on each build in turn: `python -m benchmarks folder_builds PHOTOS`."""

import shutil
import sys
import tempfile
from statistics import median

from benchmarks.common import Process, both_engines, photos_in, publish, time_process

COUNT, ROUNDS = 12, 3


def main(source: str) -> None:
    engines = both_engines()
    runs: dict[str, list[Process]] = {build: [] for build in engines}
    with tempfile.TemporaryDirectory() as folder:
        for photo in photos_in(source, COUNT):
            shutil.copy(photo, folder)
        for _ in range(ROUNDS):
            for build, engine in engines.items():
                runs[build].append(time_process("cli.py", "caption", folder, "--device=cpu", engine=engine))
    figures = {
        build: {
            "photos_a_minute": round(60 * COUNT / median(run.seconds for run in each), 1),
            "peak_mb": max(run.peak_mb for run in each),
        }
        for build, each in runs.items()
    }
    publish("folder_builds", figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
