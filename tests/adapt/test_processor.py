import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import (
    AutoModelForImageTextToText,
    AutoProcessor,
    InstructBlipConfig,
    InstructBlipForConditionalGeneration,
)

from flb_edge import FirstLogitBoost, load_image
from flb_edge.adapt.processor import FLBLogitsProcessor
from flb_edge.decoding.methods import rule_for
from flb_edge.decoding.text.lengths import PAPER_PROMPT
from flb_edge.options import CaptionOptions
from tests.engine.test_reference import download, reference_inputs
from tests.support.helpers import COFFEE, read


@given(
    st.integers(0, 999), st.sampled_from(["increasing", "decreasing", "constant"]), st.sampled_from([0, 0.1])
)
def test_each_row_follows_the_papers_rule(seed, schedule, beta):
    chance, batched = np.random.default_rng(seed), FLBLogitsProcessor(0.5, 0.2, beta, schedule)
    for _ in range(2):  # the second generation must not see the first one's logits
        ids, singles = (
            chance.integers(9, size=(3, 6)),
            [FirstLogitBoost(0.5, 0.2, beta, schedule) for _ in range(3)],
        )
        for length in range(2, 7):
            scores = chance.normal(0, 2, (3, 8)).astype(np.float32)
            scores[0, length] = -np.inf
            expected = [
                single(row[:length], own) for single, row, own in zip(singles, ids, scores, strict=True)
            ]
            np.testing.assert_allclose(
                batched(torch.tensor(ids[:, :length]), torch.tensor(scores)), expected, atol=1e-5
            )


def test_real_smolvlm_agrees_with_the_gguf_path(smolvlm):
    source, image = download("smolvlm-256m"), load_image(COFFEE)
    inputs = reference_inputs(AutoProcessor.from_pretrained(source), image, "low")
    output = AutoModelForImageTextToText.from_pretrained(source, dtype=torch.float32).generate(
        **inputs,
        max_new_tokens=24,
        do_sample=False,
        logits_processor=[FLBLogitsProcessor(lam=0.5)],
        return_dict_in_generate=True,
        output_scores=True,
        output_logits=True,
    )
    tokens = output.sequences[0, inputs["input_ids"].shape[1] :].tolist()
    image_context, rule = (
        smolvlm._session.model.open_image(image, "low"),
        rule_for(CaptionOptions(method="flb", lam=0.5)),
    )
    branch, gaps, boosts = image_context.ask(PAPER_PROMPT), [], []
    for step, token in enumerate(tokens):
        gaps.append(
            float(output.scores[step][0, token])
            - rule(tokens[:step], read(smolvlm._session.model, branch))[token]
        )
        boosts.append(float(output.scores[step][0, token] - output.logits[step][0, token]))
        branch.extend([token])
    image_context.close()
    assert np.median(np.abs(gaps)) < min(0.3, np.mean(np.abs(boosts)) / 2)


@pytest.mark.parametrize("beams", [1, 3])
def test_a_batch_on_a_tiny_instructblip_equals_its_photos_alone(beams):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "initializer_range": 0.5,
    }
    config = InstructBlipConfig(
        vision_config=sizes | {"image_size": 8, "patch_size": 4},
        qformer_config=sizes | {"vocab_size": 50},
        text_config=sizes | {"model_type": "llama", "vocab_size": 50, "eos_token_id": None},
        num_query_tokens=2,
        image_token_index=49,
        initializer_range=0.5,
    )
    model, photos, processor = (
        InstructBlipForConditionalGeneration(config).eval(),
        torch.randn(2, 3, 8, 8),
        FLBLogitsProcessor(2, 1),
    )

    def generate(pixels, *processors):
        ids = torch.tensor([[49, 49, 1, 5]] * len(pixels))
        prompt = {"input_ids": ids, "qformer_input_ids": ids[:, 2:], "attention_mask": torch.ones_like(ids)}
        return model.generate(
            pixels, **prompt, max_new_tokens=12, num_beams=beams, logits_processor=list(processors)
        ).tolist()

    together = generate(photos, processor)
    assert together == generate(photos[:1], processor) + generate(photos[1:], processor)
    assert together[0] != together[1] and together != generate(photos)


def test_the_core_never_imports_pytorch():
    code = "import flb_edge.commands.main, flb_edge.server.app, flb_edge.engine.model, sys\n"
    code += "assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
