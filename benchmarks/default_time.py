"""This checkout against another, in turns: `python -m benchmarks default_time PHOTOS OTHER [native|avx2]`.

Each runs on an engine with its own patches, and with its own default model, from process start to exit.
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import mean, median

from PIL import Image

from benchmarks.common import PHOTOS, Process, photos_in, publish, time_process
from benchmarks.engines import engine_of, patched_engine

SINGLES, FOLDER, ROUNDS, TOKENS = 20, 32, 3, 100
EQUAL_WORK = f"--method=flb --length=long --max-tokens={TOKENS} --model=smolvlm-500m --json".split()


def in_turns(
    programs: Mapping[str, Callable[..., Process]], paths: Sequence[Path], *options: str
) -> dict[str, list[Process]]:
    runs = [{name: run(path, *options) for name, run in programs.items()} for path in paths]
    return {name: [turn[name] for turn in runs] for name in programs}


def summary(runs: Mapping[str, list[Process]], average: Callable[[list[float]], float]) -> dict[str, object]:
    seconds = {name: average([run.seconds for run in each]) for name, each in runs.items()}
    ratios = [other.seconds / ours.seconds for ours, other in zip(runs["ours"], runs["other"], strict=True)]
    figures: dict[str, object] = {
        name: {"seconds": round(seconds[name], 2), "peak_mb": max(run.peak_mb for run in each)}
        for name, each in runs.items()
    }
    ratio = round(seconds["other"] / seconds["ours"], 2)
    return figures | {"times_as_fast": ratio, "in_single_turns": f"{min(ratios):.2f} to {max(ratios):.2f}"}


def as_from_a_phone(photo: Path, folder: str) -> Path:
    """Twelve megapixels, with a sensor's noise, so that the file has the usual size."""
    size, path = (4032, 3024), Path(folder, f"large-{photo.name}")
    enlarged = Image.open(photo).convert("RGB").resize(size)
    Image.blend(enlarged, Image.effect_noise(size, 64).convert("RGB"), 0.05).save(path, quality=92)
    return path


def main(source: str, other: str, cpu: str = "native") -> None:
    checkouts = {"ours": (Path(), patched_engine(cpu)), "other": (Path(other), engine_of(Path(other), cpu))}
    programs = {
        name: partial(time_process, folder / "cli.py", "caption", "--device=cpu", engine=engine)
        for name, (folder, engine) in checkouts.items()
    }
    photos = photos_in(source, FOLDER)
    in_turns(programs, photos[-1:])  # only to warm the disk cache
    figures = {"one photo": summary(in_turns(programs, photos[:SINGLES]), mean)}
    equal = in_turns(programs, PHOTOS[:1] * 5, *EQUAL_WORK)
    if any(json.loads(run.stdout)["tokens"] != TOKENS for each in equal.values() for run in each):
        raise SystemExit("a caption ended early, so the times would not compare")
    figures["equal work"] = summary(equal, median)
    with tempfile.TemporaryDirectory() as folder:
        for photo in photos:
            shutil.copy(photo, folder)
        figures[f"a folder of {FOLDER}"] = summary(in_turns(programs, [Path(folder)] * ROUNDS), median)
        large = [as_from_a_phone(photo, folder) for photo in photos[: SINGLES // 2]]
        figures["one large photo"] = summary(in_turns(programs, large), mean)
    publish(f"default_time-{cpu}", figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
