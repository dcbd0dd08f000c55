"""Replaces a file whole, or not at all."""

import hashlib
import os
import shutil
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    path = path.resolve()  # a link stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    # The same name every time, so that the next run clears away what a killed one left.
    unfinished = path.with_name(f".flb-edge-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}")
    unfinished.unlink(missing_ok=True)
    try:
        with unfinished.open("xb") as file:
            if path.exists():
                shutil.copymode(path, unfinished)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
