"""What a forked process, such as a worker of a multiprocessing.Pool, needs in order to use the engine."""

import os
import sys
from functools import cache

from flb_edge.engine import build, compat
from flb_edge.errors import UsageError

_OMP_PAUSE_SOFT = 1


def check() -> None:
    """Call before using the engine. It refuses where the engine would hang or abort."""
    if _first_process() == os.getpid():
        return
    llama = compat.library("llama")
    keeps_threads = hasattr(llama, "GOMP_parallel") and not hasattr(llama, "omp_pause_resource_all")
    if build.gpu_backends() or keeps_threads:  # no GPU driver survives a fork
        raise UsageError(
            "this build of the engine cannot work in a process forked after it was used; "
            'start workers with multiprocessing.get_context("spawn")'
        )


@cache
def _first_process() -> int:
    return os.getpid()


def _stop_idle_threads() -> None:
    """A fork copies no threads, and GNU OpenMP would wait for its own for ever. It restarts them at need."""
    if pause := getattr(compat.library("llama"), "omp_pause_resource_all", None):
        pause(_OMP_PAUSE_SOFT)


if sys.platform != "win32":
    os.register_at_fork(before=_stop_idle_threads)
