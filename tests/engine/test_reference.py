"""The converted model and its prompts, against transformers."""

from pathlib import Path

import pytest
import torch
from gguf import GGMLQuantizationType
from huggingface_hub import snapshot_download
from transformers import AutoModelForImageTextToText, AutoProcessor, AutoTokenizer

from flb_edge import Captioner, load_image
from flb_edge.decoding.text.lengths import PAPER_PROMPT
from flb_edge.engine.projector import ImageChunk
from flb_edge.store.catalogue import catalogue
from flb_edge.store.convert import convert_smolvlm
from tests.support.helpers import COFFEE, kl, read

SETTINGS = {"low": {"do_image_splitting": False}, "medium": {"size": {"longest_edge": 1024}}, "high": {}}


def download(name):
    return Path(
        snapshot_download(catalogue()[name].repository, allow_patterns=["*.json", "model.safetensors"])
    )


@pytest.fixture(scope="module")
def processor():
    return AutoProcessor.from_pretrained(download("smolvlm-256m"))


def reference_inputs(processor, image, detail):
    message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PAPER_PROMPT}]}
    text = processor.apply_chat_template([message], add_generation_prompt=True)
    return processor(text=text, images=[image], return_tensors="pt", **SETTINGS[detail])


def first_logits(captioner, image):
    image_context = captioner._session.model.open_image(image, "low")
    (logits,) = read(captioner._session.model, image_context.ask(PAPER_PROMPT))
    image_context.close()
    return logits


@pytest.mark.parametrize("size", [(600, 400), (427, 640), (512, 512), (257, 27), (2048, 256), (1025, 513)])
@pytest.mark.parametrize("detail", SETTINGS)
def test_prompt_token_ids(processor, smolvlm, detail, size):
    image = load_image(COFFEE).resize(size)
    branch = smolvlm._session.model.open_image(image, detail).ask(PAPER_PROMPT)
    placeholder = [processor.tokenizer.convert_tokens_to_ids("<image>")]
    ours = [
        t for i in branch.prefix.head for t in (placeholder * i.cells if isinstance(i, ImageChunk) else [i])
    ]
    assert ours + branch.tokens == reference_inputs(processor, image, detail)["input_ids"][0].tolist()


@pytest.mark.parametrize(
    "name",
    ["smolvlm-256m", *(pytest.param(n, marks=pytest.mark.slow) for n in ("smolvlm-500m", "smolvlm2-500m"))],
)
def test_first_step_logits(name, processor, tmp_path):
    source, image = download(name), load_image(COFFEE)
    model = AutoModelForImageTextToText.from_pretrained(source, dtype=torch.float32)
    # SmolVLM2's own processor needs torchvision for its video half. For pictures it is the 256M's.
    assert AutoTokenizer.from_pretrained(source).get_vocab() == processor.tokenizer.get_vocab()
    with torch.no_grad():
        reference = model(**reference_inputs(processor, image, "low")).logits[0, -1]
    convert_smolvlm(
        source, tmp_path / "f16.gguf", tmp_path / "mmproj.gguf", matrices=GGMLQuantizationType.F16
    )
    with Captioner(tmp_path / "f16.gguf") as exact, Captioner(name) as shipped:
        at_f16, as_shipped = (kl(reference.numpy(), first_logits(c, image)) for c in (exact, shipped))
    print(f"{name}: KL {at_f16:.6f} at F16, {as_shipped:.6f} as shipped")
    # SmolVLM2 is published at float32, so F16 rounds its weights. The others' bfloat16 ones lose nothing.
    assert at_f16 < (0.002 if name == "smolvlm2-500m" else 0.001) and as_shipped < 0.01
