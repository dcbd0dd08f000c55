import os
import subprocess
import sys

import numpy as np
import pytest

from patches.build import patched_source
from tests.support.helpers import ROOT, kl

LOGITS = """
import sys, numpy
from flb_edge import Captioner, load_image
from tests.support.helpers import CAT, read
model = Captioner("smolvlm-256m").model
scene = model.look(load_image(CAT), "low")
numpy.save(sys.argv[1], read(model, *[scene.ask(f"Describe it in {n} words.") for n in range(2, 21)]))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="swaps the CPU library with LD_PRELOAD")
def test_the_patched_kernels_give_the_stock_logits(tmp_path, smolvlm_files):
    source, build = patched_source(tmp_path) / "vendor/llama.cpp", tmp_path / "build"
    subprocess.run(
        [
            "cmake",
            "-S",
            source,
            "-B",
            build,
            "-DCMAKE_BUILD_TYPE=Release",
            "-DLLAMA_BUILD_COMMON=OFF",
            "-DLLAMA_BUILD_APP=OFF",
        ],
        check=True,
    )
    subprocess.run(["cmake", "--build", build, "-j", str(os.cpu_count()), "--target", "ggml-cpu"], check=True)
    for name, env in (("stock", {}), ("patched", {"LD_PRELOAD": str(build / "bin/libggml-cpu.so")})):
        subprocess.run(
            [sys.executable, "-c", LOGITS, tmp_path / name], env=os.environ | env, cwd=ROOT, check=True
        )
    stock, patched = (np.load(tmp_path / f"{name}.npy") for name in ("stock", "patched"))
    assert np.mean([kl(*rows) for rows in zip(stock, patched, strict=True)]) < 0.01
