import os
import subprocess
import sys

import numpy as np
import pytest
from gguf import GGMLQuantizationType

from flb_edge.store.convert import convert_smolvlm
from patches.build import patched_source
from tests.engine.test_reference import download
from tests.support.helpers import ROOT, kl

LOGITS = """
import sys, numpy
from flb_edge import Captioner, load_image
from tests.support.helpers import CAT, COFFEE, ROCKET, read
model, rows = Captioner(sys.argv[1]).model, []
for photo in (CAT, COFFEE, ROCKET):
    scene = model.look(load_image(photo), "low")
    rows += read(model, *[scene.ask(f"Describe it in {n} words.") for n in range(2, 21)])
    scene.close()
numpy.save(sys.argv[2], rows)
"""


def logits(model, folder, **env):
    command = [sys.executable, "-c", LOGITS, model, folder / "logits"]
    subprocess.run(command, env=os.environ | env, cwd=ROOT, check=True)
    return np.load(folder / "logits.npy")


def patched_library(folder):
    source, build = patched_source(folder) / "vendor/llama.cpp", folder / "build"
    options = ["-DCMAKE_BUILD_TYPE=Release", "-DLLAMA_BUILD_COMMON=OFF", "-DLLAMA_BUILD_APP=OFF"]
    subprocess.run(["cmake", "-S", source, "-B", build, *options], check=True)
    subprocess.run(["cmake", "--build", build, "-j", str(os.cpu_count()), "--target", "ggml-cpu"], check=True)
    return str(build / "bin/libggml-cpu.so")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="swaps the CPU library with LD_PRELOAD")
def test_the_patched_kernels_are_as_close_to_f16_as_the_stock_ones(tmp_path, smolvlm_files):
    """Not to each other: 8-bit activations turn any change of rounding into noise of that size."""
    f16 = tmp_path / "f16.gguf"
    convert_smolvlm(
        download("smolvlm-256m"), f16, tmp_path / "mmproj.gguf", matrices=GGMLQuantizationType.F16
    )
    exact = logits(f16, tmp_path)
    builds = ({}, {"LD_PRELOAD": patched_library(tmp_path)})
    stock, patched = (
        np.mean(list(map(kl, exact, logits("smolvlm-256m", tmp_path, **env)))) for env in builds
    )
    print(f"KL from F16: {stock:.4f} stock, {patched:.4f} patched")
    assert patched < 1.5 * stock
