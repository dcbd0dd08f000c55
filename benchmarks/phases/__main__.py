"""Each phase of a default caption beside its limit: `python -m benchmarks phases PHOTOS [native|avx2]`.

It needs an x86 machine, and a C compiler with OpenMP.
"""

import json
import sys
import time
from collections import Counter
from dataclasses import astuple
from functools import partial
from pathlib import Path

from PIL import Image

from benchmarks.common import photos_in, publish, seconds_for, time_process
from benchmarks.engines import patched_engine
from benchmarks.phases.limits import Rates

CAPTIONS = 20
Span = tuple[str, int, int, float, float]


def bare_decoding(photo: Path) -> None:
    Image.open(photo).convert("RGB").resize((512, 512), Image.Resampling.LANCZOS)


def traced(photo: Path, engine: Path) -> list[Span]:
    """Start-up is the time before the encoder, but for the image's. Whatever is left is Python's."""
    started = time.time()
    run = time_process("-m", "benchmarks.phases.traced", "caption", photo, "--device=cpu", engine=engine)
    whole, printed = time.time() - started, json.loads(run.stdout.splitlines()[-1])
    spans: list[Span] = [span for span in printed if span[0] != "round"]
    image = sum(end - start for phase, _, _, start, end in spans if phase == "image")
    encoding = next(start for phase, _, _, start, _ in spans if phase == "encoder")
    spans.append(("start-up", 0, 0, started, encoding - image))
    return [*spans, ("python and exit", 0, 0, sum(end - start for *_, start, end in spans), whole)]


def main(folder: str, cpu: str = "native") -> None:
    engine, photos = patched_engine(cpu), photos_in(folder, CAPTIONS)
    importing = partial(time_process, "-c", "import numpy, PIL.Image, llama_cpp", engine=engine)
    traced(photos[0], engine)  # only to warm the disk cache
    spans, tries, imports, decoding = [], [], [], 0.0
    for photo in photos:
        tries.append(astuple(Rates.measure(cpu)))
        imports.append(seconds_for(importing))
        decoding += min(seconds_for(partial(bare_decoding, photo)) for _ in range(3))
        spans += traced(photo, engine)
    rates = Rates(*map(max, zip(*tries, strict=True)))
    least = {"start-up": CAPTIONS * min(imports), "image": decoding, "encoder": CAPTIONS * rates.tile()}
    taken: dict[str, float] = {}
    passes: Counter[str] = Counter()
    tokens: Counter[str] = Counter()
    for phase, count, outputs, start, end in spans:
        taken[phase] = taken.get(phase, 0) + end - start
        if count:
            least[phase] = least.get(phase, 0) + rates.text_pass(count, outputs)
            passes[phase] += 1
            tokens[phase] += count
    figures: dict[str, object] = {"rates": {name: round(rate) for name, rate in vars(rates).items()}}
    for phase, seconds in taken.items():
        figures[phase] = {
            "ms": round(1000 * seconds / CAPTIONS),
            "limit_ms": round(1000 * least.get(phase, 0) / CAPTIONS),
            "passes": round(passes[phase] / CAPTIONS, 1),
            "tokens": round(tokens[phase] / CAPTIONS),
        }
    publish(f"phases-{cpu}", figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
