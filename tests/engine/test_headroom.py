import subprocess
import sys

import pytest

from tests.support.helpers import CAT

PROGRAM = """
import resource, sys, psutil
from flb_edge import Captioner, FLBError
with Captioner("smolvlm-256m", threads=1, device="cpu") as captioner:
    for megabytes in (20, 30, 40, 50):
        limit = psutil.Process().memory_info().vms + megabytes * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
        try:
            captioner.caption(sys.argv[1], max_tokens=2)
        except FLBError as error:
            print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_too_little_memory_for_the_encoder_is_an_error_and_no_crash(smolvlm_files):
    run = subprocess.run([sys.executable, "-c", PROGRAM, CAT], capture_output=True, text=True)
    assert (run.returncode, run.stdout.count("not enough memory")) == (0, 4), run.stderr
