import os
import shutil
import subprocess
import sys
from pathlib import Path

import llama_cpp
import numpy as np
import pytest
from click.testing import CliRunner
from gguf import GGMLQuantizationType

from flb_edge.store.convert import convert_smolvlm
from patches import build
from tests.engine.test_reference import download
from tests.support.helpers import ROOT, kl

START = """
import sys, llama_cpp
llama = llama_cpp.Llama(sys.argv[1], n_threads=1, verbose=False)
"""
FAULTS = {
    "logit-bias": """
calls = []
processors = llama_cpp.LogitsProcessorList([lambda ids, scores: calls.append(1) or scores])
bias = {llama.tokenize(b"~", False)[-1]: 99}
answer = llama.create_completion("a", max_tokens=3, logits_processor=processors, logit_bias=bias)
print(answer["choices"][0]["text"] == "~~~", len(calls) == 3, len(processors) == 1)
""",
    "hook-exceptions": """
for fault in (ValueError, KeyboardInterrupt, SystemExit):
    def hook(ids, scores):
        raise fault
    try:
        llama.create_completion("a", max_tokens=3, logits_processor=llama_cpp.LogitsProcessorList([hook]))
        print(False)
    except fault:
        print(True)
""",
}
MEASUREMENTS = """
import sys, numpy
from flb_edge import Captioner, load_image
from tests.support.helpers import CAT, COFFEE, ROCKET, read
model, rows, steps, embeddings = Captioner(sys.argv[1]).model, [], [], []
model.reader.projector.remember = lambda digest, encode: embeddings.append(encode()) or embeddings[-1]
for photo in (CAT, COFFEE, ROCKET):
    scene = model.look(load_image(photo), "low")
    rows += read(model, *[scene.ask(f"Describe it in {n} words.") for n in range(2, 21)])
    read(model, branch := scene.ask("Describe it."))
    for token in scene.vocabulary.encode_after(" The image shows one thing in the middle, which is lit."):
        branch.extend([token])
        steps += read(model, branch)
    scene.close()
numpy.savez(sys.argv[2], batched=rows, singly=steps, embeddings=embeddings)
"""


def python(code, *arguments, engine=""):
    command, env = [sys.executable, "-c", code, *arguments], os.environ | {"PYTHONPATH": str(engine)}
    return subprocess.run(command, env=env, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize("name", FAULTS)
def test_a_python_patch_cures_its_fault(name, tmp_path, tiny_model):
    installed = Path(llama_cpp.__file__).parent
    if "custom_sampler.error" in (installed / "_internals.py").read_text():
        pytest.skip("the installed engine is already patched")
    shutil.copytree(installed, tmp_path / "llama_cpp")
    build.apply(ROOT / f"patches/{name}.patch", tmp_path)
    assert python(START + FAULTS[name], tiny_model).split() == ["False"] * 3
    assert python(START + FAULTS[name], tiny_model, engine=tmp_path).split() == ["True"] * 3


def test_the_build_adds_the_users_flags_to_the_back_ends(monkeypatch):
    calls = []
    monkeypatch.setattr(build, "download_source", lambda folder: folder)
    monkeypatch.setattr(subprocess, "run", lambda command, **options: calls.append(options))
    CliRunner().invoke(build.main, ["--backend", "jetson"], env={"CMAKE_ARGS": "-DMINE=1"})
    assert len(calls) == len(build.PATCHES) + 1
    assert calls[-1]["env"]["CMAKE_ARGS"].endswith("-DGGML_CUDA_NO_VMM=ON -DMINE=1")


@pytest.fixture(scope="module")
def patched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patched")
    build.main(["--out", str(folder)], standalone_mode=False)
    shutil.unpack_archive(next(folder.glob("*.whl")), folder, "zip")
    return folder


@pytest.mark.slow
def test_the_patched_wheel_has_mtmd_and_no_common_library(patched):
    assert any(patched.glob("llama_cpp/lib/*mtmd*")) and not any(patched.rglob("*llama-common*"))


@pytest.mark.slow
def test_the_patched_kernels_are_as_close_to_f16_as_the_stock_ones(patched, tmp_path, smolvlm_files):
    """Not to each other: 8-bit activations turn any change of rounding into noise of that size."""

    def measured(model, engine=""):
        python(MEASUREMENTS, model, tmp_path / "found", engine=engine)
        return dict(np.load(tmp_path / "found.npz"))

    def errors(found):
        divergences = [np.mean(list(map(kl, exact[way], found[way]))) for way in ("batched", "singly")]
        return np.array([*divergences, np.std(found["embeddings"] - exact["embeddings"])])

    f16 = tmp_path / "f16.gguf"
    convert_smolvlm(
        download("smolvlm-256m"), f16, tmp_path / "mmproj.gguf", matrices=GGMLQuantizationType.F16
    )
    exact = measured(f16)
    stock, ours = errors(measured("smolvlm-256m")), errors(measured("smolvlm-256m", patched))
    print(f"KL batched, KL singly and the embeddings' error, from F16: {stock} stock, {ours} patched")
    assert (ours < 1.5 * stock).all()
