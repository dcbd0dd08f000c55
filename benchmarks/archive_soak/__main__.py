"""Whether an archive survives runs that are killed: `python -m benchmarks archive_soak [KILLS]`."""

import sys
import tempfile
from pathlib import Path

from benchmarks.archive_soak.writers import Soak
from benchmarks.common import publish

KILLS = 1000

with tempfile.TemporaryDirectory() as folder:
    kills = int(sys.argv[1]) if sys.argv[1:] else KILLS
    figures = Soak(Path(folder), seed=0).run(kills)
if kills == KILLS:
    publish("archive_soak", figures)
else:
    print(figures)
sys.exit(bool(figures["faults"]))
