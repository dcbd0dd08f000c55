"""Default settings against another checkout's, in turns: `python -m benchmarks default_time PHOTOS OTHER`.

Both run on the installed engine, each with its own default model, from process start to exit.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from statistics import mean, median

from benchmarks.common import Process, photos_in, publish, time_process

SINGLES, FOLDER, ROUNDS = 10, 24, 3


def main(source: str, other: str) -> None:
    programs = {"ours": Path("cli.py"), "other": Path(other) / "cli.py"}
    singles: dict[str, list[Process]] = {name: [] for name in programs}
    folders: dict[str, list[Process]] = {name: [] for name in programs}
    photos = photos_in(source, FOLDER)
    for photo in (photos[-1], *photos[:SINGLES]):  # the first only warms the disk cache
        for name, program in programs.items():
            singles[name].append(time_process(program, "caption", photo, "--device=cpu"))
    with tempfile.TemporaryDirectory() as folder:
        for photo in photos:
            shutil.copy(photo, folder)
        for _ in range(ROUNDS):
            for name, program in programs.items():
                folders[name].append(time_process(program, "caption", folder, "--device=cpu"))
    figures = {
        name: {
            "seconds": round(mean(run.seconds for run in singles[name][1:]), 2),
            "peak_mb": max(run.peak_mb for run in singles[name]),
            "photos_a_minute": round(60 * FOLDER / median(run.seconds for run in folders[name]), 1),
            "folder_peak_mb": max(run.peak_mb for run in folders[name]),
        }
        for name in programs
    }
    publish("default_time", figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
