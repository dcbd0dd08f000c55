"""Memory over 300 photos, and the time to recheck 100,000: `python -m benchmarks folder_scale PHOTOS`."""

import json
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import psutil

from benchmarks.common import photos_in, publish, time_process
from flb_edge.collection.packet import Packet

CAPTIONED, FINISHED = 300, 100_000


def memory_growth(source: str, folder: Path) -> dict[str, float]:
    for number, photo in enumerate(islice(cycle(photos_in(source, 100)), CAPTIONED)):
        (folder / f"{number:03}.jpg").symlink_to(photo)
    options = ["--model", "smolvlm-256m", "--length", "short", "--device", "cpu", "--write", "txt", "--json"]
    with subprocess.Popen(
        [sys.executable, "cli.py", "caption", folder, *options], stdout=subprocess.PIPE
    ) as run:
        assert run.stdout is not None
        megabytes = [psutil.Process(run.pid).memory_info().rss / 1e6 for _ in run.stdout]
    if run.returncode:
        raise SystemExit("some photos failed")
    # Captions end in bursts, and the last burst is not refilled.
    early, late = median(megabytes[25:35]), median(megabytes[-25:-15])
    return {
        "early_mb": round(early),
        "late_mb": round(late),
        "growth_percent": round(100 * (late / early - 1), 1),
    }


def recheck_seconds(folder: Path) -> dict[str, float]:
    packet = Packet(None)
    packet.set_default_language("dc:description", "A cat.")
    names = [f"{number // 1000}/{number}" for number in range(FINISHED)]
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        for ending, data in ((".jpg", b""), (".txt", b"A cat.\n"), (".jpg.xmp", packet.to_bytes())):
            (folder / f"{name}{ending}").write_bytes(data)
    rows = (json.dumps({"file_name": f"{name}.jpg", "text": "A cat."}) + "\n" for name in names)
    (folder / "metadata.jsonl").write_text("".join(rows), encoding="utf-8")
    command = ("cli.py", "caption", folder, "--recursive", "--write")  # an empty photo would fail, if read
    return {kind: time_process(*command, kind).seconds for kind in ("txt", "jsonl", "xmp")}


def main(source: str) -> None:
    with tempfile.TemporaryDirectory() as captioned, tempfile.TemporaryDirectory() as finished:
        memory = memory_growth(source, Path(captioned))
        publish("folder_scale", {"memory": memory, "recheck_seconds": recheck_seconds(Path(finished))})


if __name__ == "__main__":
    main(*sys.argv[1:])
