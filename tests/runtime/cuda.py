"""An NVIDIA card's memory, as other programs see it and take it.

python -m tests.runtime.cuda MIB     takes all but that much, until stdin closes
"""

import ctypes
import subprocess
import sys
from contextlib import contextmanager

from tests.support.helpers import ROOT


@contextmanager
def leaving_free(mib):
    command = [sys.executable, "-m", __name__, str(mib)]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert abs(int(process.stdout.readline()) - mib) < 8
        yield


def growth_during(work):
    """The most MiB that were in use on the first card meanwhile, above what was before."""
    query = "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=20"
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE) as watcher:
        before = int(watcher.stdout.readline())
        try:
            work()
        finally:
            watcher.terminate()
        return max(map(int, watcher.stdout.read().split())) - before


def main(mib):
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()

    def free():
        left, total = ctypes.c_size_t(), ctypes.c_size_t()
        assert driver.cuMemGetInfo_v2(ctypes.byref(left), ctypes.byref(total)) == 0
        return left.value

    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    surplus = ctypes.c_size_t(free() - (int(mib) << 20))
    assert driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), surplus) == 0
    print(free() >> 20, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
