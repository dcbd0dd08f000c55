import os
import shutil
import subprocess
import sys
from pathlib import Path

import llama_cpp
import numpy as np
import pytest
from gguf import GGMLQuantizationType

from benchmarks.engines import patched_engine, stock_engine
from flb_edge.store.convert import convert_smolvlm
from patches.builder import source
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
captioner = Captioner(sys.argv[1])
model, rows, steps, embeddings = captioner._session.model, [], [], []
model.prompts.projector.remember = lambda digest, encode: embeddings.append(encode()) or embeddings[-1]
for photo in (CAT, COFFEE, ROCKET):
    scene = model.open_image(load_image(photo), "low")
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
    """Either engine may be installed, so a copy of it is turned into the other."""
    installed = Path(llama_cpp.__file__).parents[1]
    shutil.copytree(installed / "llama_cpp", tmp_path / "llama_cpp")
    patch = source.read_patch(ROOT / f"patches/{name}.patch")
    is_patched = "custom_sampler.error" in (tmp_path / "llama_cpp/_internals.py").read_text()
    assert (patch.revert if is_patched else patch.apply)(root=tmp_path)
    stock, patched = (tmp_path, installed) if is_patched else (installed, tmp_path)
    assert python(START + FAULTS[name], tiny_model, engine=stock).split() == ["False"] * 3
    assert python(START + FAULTS[name], tiny_model, engine=patched).split() == ["True"] * 3


def test_a_patch_that_does_not_apply_stops_the_build(tmp_path):
    with pytest.raises(SystemExit, match="does not apply"):
        source.tune(tmp_path)


@pytest.fixture(scope="module")
def patched():
    return patched_engine()


@pytest.mark.slow
def test_the_patched_wheel_has_mtmd_and_no_common_library(patched):
    assert any(patched.glob("llama_cpp/lib/*mtmd*")) and not any(patched.rglob("*llama-common*"))


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["avx2", "avx-vnni"])
def test_the_kernels_for_other_cpus(cpu):
    flags = Path("/proc/cpuinfo")
    if not flags.exists() or cpu.replace("-", "_") not in flags.read_text().split():
        pytest.skip(f"needs Linux, and a CPU with {cpu}")
    python("import pytest; exit(pytest.main(['tests/engine/test_kernels.py']))", engine=patched_engine(cpu))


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
    stock, ours = (errors(measured("smolvlm-256m", engine)) for engine in (stock_engine(), patched))
    print(f"KL batched, KL singly and the embeddings' error, from F16: {stock} stock, {ours} patched")
    assert (ours < 1.5 * stock).all()
