"""flb-edge doctor"""

import platform
import subprocess
import sys

import click

from flb_edge.commands.console import print_table

# In a process of its own, since a broken GPU build is what the doctor is for.
_PROBE = """
from flb_edge.engine.devices import gpus
for gpu in gpus():
    print(f"{gpu.name} ({gpu.description}), {gpu.free >> 20} of {gpu.total >> 20} MiB free")
"""


@click.command()
def doctor() -> None:
    """Show the engine, devices, memory and models, and how to build the best engine for this machine."""
    from importlib.metadata import version

    import psutil

    from flb_edge.engine import build
    from flb_edge.engine.installing import advise
    from flb_edge.engine.threads import usable_cores
    from flb_edge.store import storage
    from flb_edge.store.inventory import inventory

    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True, errors="replace")
    cause = probe.stderr.strip().rpartition("\n")[2] or f"status {probe.returncode}"
    engine = build.describe() + f"; does not load: {cause}" * bool(probe.returncode)
    memory, backends = psutil.virtual_memory(), build.gpu_backends()
    advice = advise(backends)
    stored = [i.name + " (damaged)" * (i.state == "damaged") for i in inventory() if i.state != "no"]
    rows = [
        ("flb-edge", f"{version('flb-edge')}, Python {platform.python_version()}, {platform.platform()}"),
        ("engine", engine),
        ("back end", ", ".join([*backends, "cpu"])),
        *[("GPU", line) for line in probe.stdout.splitlines() or ["none"]],
        ("CPU", f"{usable_cores()} threads"),
        ("memory", f"{memory.available >> 20} of {memory.total >> 20} MiB free"),
        ("store", str(storage.home())),
        ("models", ", ".join(stored) or "none yet"),
        (f"install ({advice.backend})", advice.command),
        *[("note", note) for note in advice.notes if note],
    ]
    print_table(rows)
    sys.exit(1 if probe.returncode else 0)
