import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from flb_edge import Captioner
from patches.builder import source
from tests.families.references import FAMILIES, Reference


@dataclass
class Family:
    reference: Reference
    file: Path


@pytest.fixture(scope="session")
def llama_cpp_source(tmp_path_factory):
    return source.download(tmp_path_factory.mktemp("engine")) / "vendor" / "llama.cpp"


@pytest.fixture(scope="session")
def families(tmp_path_factory, llama_cpp_source):
    built = {}
    for name, build in FAMILIES.items():
        folder = tmp_path_factory.mktemp(name)
        built[name] = Family(build(folder), folder / "model.gguf")
        if name.startswith("lfm2"):  # the one family whose published template comes with llama.cpp
            processor = built[name].reference.processor
            template = (llama_cpp_source / "models/templates/LFM2.5-VL.jinja").read_text(encoding="utf-8")
            processor.chat_template = processor.tokenizer.chat_template = template
        built[name].reference.save(folder)
    folders = [family.file.parent for family in built.values()]
    command = [sys.executable, "-B", Path(__file__).with_name("convert.py"), llama_cpp_source, *folders]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return built


@pytest.fixture(params=FAMILIES)
def name(request):
    return request.param


@pytest.fixture
def reference(families, name):
    return families[name].reference


@pytest.fixture
def captioner(families, name):
    with Captioner(families[name].file, threads=1) as captioner:
        yield captioner
