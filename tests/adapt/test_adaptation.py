import gc
import json
import logging
import signal
from contextlib import closing
from types import SimpleNamespace

import gguf
import numpy as np
import psutil
import pytest
import torch

from flb_edge import Cancelled, Captioner, FLBError, UsageError, load_image
from flb_edge.adapt.adapter import Episode
from flb_edge.adapt.torch_model import TorchModel
from flb_edge.decoding.methods import beam_search
from flb_edge.decoding.rules.contrast import log_softmax
from flb_edge.decoding.text.lengths import PAPER_PROMPT
from flb_edge.engine.projector import ImageChunk
from flb_edge.options import CaptionOptions
from flb_edge.store.convert import convert_smolvlm
from tests.engine.test_reference import download
from tests.support.helpers import CAT, COFFEE, assert_one_line, cli, read, run_program
from tests.support.tiny_llava import finish

ADAPT = CaptionOptions(method="adapt")
BRIEF = {"method": "adapt", "steps": 2, "beams": 3, "max_tokens": 12}
ANSWERS = [" A cat with green eyes.", " A cat with a hat.", " A dog."]
REWARDS = [0.5, -0.2, -0.3]


@pytest.fixture(scope="module")
def real(smolvlm, smolvlm_files):
    with Captioner(smolvlm_files) as captioner:
        projector = captioner._session.ready_for(ADAPT).prompts.projector
        projector.remember = smolvlm._session.model.prompts.projector.remember
        yield captioner


@pytest.fixture(scope="module", autouse=True)
def one_evaluator(evaluator):
    """Loading the encoders for each model would be most of these tests' time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flb_edge.adapt.evaluator.Evaluator", lambda head, download: evaluator)
        yield


def in_llama_cpp(model, image_context, answers):
    """Each answer's log-probability."""
    starts = [(answer[:end], answer[end]) for answer in answers for end in range(len(answer))]
    branches = [image_context.ask(PAPER_PROMPT) for _ in starts]
    for branch, (start, _) in zip(branches, starts, strict=True):
        branch.extend(start)
    rows = read(model, *branches)
    image_context.close()
    chances = iter(log_softmax(row)[token] for row, (_, token) in zip(rows, starts, strict=True))
    return np.array([sum(float(next(chances)) for _ in answer) for answer in answers])


def first_logits(captioner):
    with closing(captioner._session.model.open_image(load_image(CAT), "low")) as image_context:
        return read(captioner._session.model, image_context.ask(PAPER_PROMPT))[0]


def test_the_gradient_agrees_with_finite_differences_in_llama_cpp_at_f32(tmp_path, smolvlm):
    files = tmp_path / "f32.gguf", tmp_path / "mmproj.gguf"
    convert_smolvlm(download("smolvlm-256m"), *files, matrices=gguf.GGMLQuantizationType.F32)
    with Captioner(files[0], mmproj=smolvlm._session.files.projector) as exact:
        model = exact._session.ready_for(ADAPT)
        model.prompts.projector.remember = smolvlm._session.model.prompts.projector.remember
        image_context, norm_weights = model.open_image(load_image(CAT), "low"), model.adapter.norm_weights
        answers, episode = list(map(image_context.vocabulary.encode, ANSWERS)), image_context.episode(ADAPT)
        objective = episode.objective(PAPER_PROMPT, answers, REWARDS)
        objective.backward()

        def measured(direction, distance):
            norm_weights.write(
                {name: old + distance * direction.get(name, 0) for name, old in norm_weights.original.items()}
            )
            return np.mean(in_llama_cpp(model, image_context, answers) * REWARDS)

        assert measured({}, 0) == pytest.approx(objective.item(), abs=0.01)
        for part in ("attn_norm", "ffn_norm", "output_norm", "blk.0."):
            gradient = {
                name: gain.grad.numpy() for name, gain in episode.norm_weights.items() if part in name
            }
            # Far enough to rise above the noise of the cache, which is 16-bit even at F32.
            distance = 0.05 / sum(np.sum(each**2) for each in gradient.values())
            rise = (measured(gradient, distance) - measured(gradient, -distance)) / 2
            assert rise == pytest.approx(0.05, rel=0.05), part


def test_rewarded_beams_gain_probability_in_the_quantized_model(real):
    model, options = real._session.model, CaptionOptions(method="adapt", max_tokens=8, beams=3)
    image_context = model.open_image(load_image(CAT), "low")
    found = run_program(
        model, beam_search(image_context.vocabulary, options).run(image_context.ask(PAPER_PROMPT))
    )
    beams = [list(beam.tokens) for beam, _ in found]
    before = in_llama_cpp(model, image_context, beams)
    assert before == pytest.approx([beam.log_probability for beam, _ in found], abs=0.7)
    for favourite in (0, 2):
        with closing(image_context.episode(options)) as episode:
            assert episode.reinforce(PAPER_PROMPT, beams, (np.eye(3)[favourite] - 1 / 3).tolist()) > 0
            gained = in_llama_cpp(model, image_context, beams) - before
        assert gained[favourite] > 0 and gained.argmax() == favourite


def test_another_picture_in_the_cache_lends_nothing_from_before_an_update(tiny):
    options = CaptionOptions(method="adapt", learning_rate=0.5)
    model = tiny._session.ready_for(options)

    def adapted():
        image_context = model.open_image(load_image(CAT), "low")
        with closing(image_context.episode(options)) as episode:
            episode.reinforce("?", [[270], [271]], [1, -1])
            return read(model, image_context.ask("?"))[0]

    alone = adapted()
    read(model, model.open_image(load_image(COFFEE), "low").ask("?"))
    assert adapted() == pytest.approx(alone, abs=1e-3)


def test_logits_are_identical_after_an_adapted_photo(real, smolvlm, caplog):
    before = first_logits(smolvlm)
    with caplog.at_level(logging.INFO, "flb_edge.adapt"):
        caption = real.caption(CAT, **BRIEF)
    assert caption.method == "adapt" and "cat" in caption.text
    assert [step.update > 0 for step in caption.steps] == [True, True]
    assert [message[:11] for message in caplog.messages] == ["step 1 of 2", "step 2 of 2"]
    assert np.array_equal(first_logits(real), before)


@pytest.mark.parametrize("fault", [RuntimeError, KeyboardInterrupt, Cancelled])
def test_gains_come_back_after_a_fault(tiny, monkeypatch, fault):
    before, reinforce = first_logits(tiny), Episode.reinforce

    def then_fail(*arguments):
        assert reinforce(*arguments) > 0
        if fault is RuntimeError:
            raise fault
        return (tiny.cancel() if fault is Cancelled else signal.raise_signal(signal.SIGINT)) or 0

    monkeypatch.setattr(Episode, "reinforce", then_fail)
    with pytest.raises(fault):
        tiny.caption(CAT, **BRIEF)
    assert np.array_equal(first_logits(tiny), before)


def test_an_update_that_wrecks_the_model_costs_no_caption(tiny, monkeypatch, caplog):
    unadapted = tiny.caption(CAT, **BRIEF | {"steps": 0}).text
    norm_weights = tiny._session.model.adapter.norm_weights
    wrecked = {name: values * np.nan for name, values in norm_weights.original.items()}
    monkeypatch.setattr(Episode, "reinforce", lambda *arguments: norm_weights.write(wrecked) or 1.0)
    assert tiny.caption(CAT, **BRIEF).text == unadapted and "without words" in caplog.text


def test_ctrl_c_cannot_leave_the_gains_half_restored(tiny):
    before, norm_weights = first_logits(tiny), tiny._session.ready_for(ADAPT).adapter.norm_weights
    norm_weights.write({name: 2 * values for name, values in norm_weights.original.items()})
    assert not np.array_equal(first_logits(tiny), before)
    write = norm_weights._write
    norm_weights._write = lambda *arguments: (signal.raise_signal(signal.SIGINT), write(*arguments))
    with pytest.raises(KeyboardInterrupt):
        norm_weights.restore()
    assert np.array_equal(first_logits(tiny), before)


def test_photos_of_a_folder_do_not_see_each_others_gains_or_outlive_their_captions(tiny):
    settings = BRIEF | {"learning_rate": 0.1}
    alone = [tiny.caption(photo, **settings) for photo in (CAT, COFFEE)]
    gc.collect()
    gc.disable()
    try:
        pictures = sum(type(each) is ImageChunk for each in gc.get_objects())
        together = [caption for _, caption in tiny.caption_many([CAT, COFFEE], **settings)]
        assert sum(type(each) is ImageChunk for each in gc.get_objects()) == pictures
    finally:
        gc.enable()
    assert [(each.text, each.steps) for each in together] == [(each.text, each.steps) for each in alone]


def test_each_setting_does_its_part(tiny, evaluator):
    def text(photo=CAT, **settings):
        return tiny.caption(photo, **BRIEF | {"steps": 0} | settings).text

    def sas(photo, **settings):
        return evaluator.check(photo, text(photo, beams=8, nhp_weight=0, **settings)).sas

    assert text(beams=1) == tiny.caption(CAT, method="plain", max_tokens=12).text
    assert (
        text(beams=1, with_flb=True, gamma=3) == tiny.caption(CAT, method="flb", gamma=3, max_tokens=12).text
    )
    assert text() == text(steps=1, learning_rate=0) != text(steps=1, learning_rate=0.5)
    rises = [sas(photo, rerank=True) - sas(photo) for photo in (CAT, COFFEE)]
    assert min(rises) >= 0 < max(rises)  # on one photo, the likeliest beam may also be the best


def test_the_command_shows_each_step(tiny_model):
    with torch.no_grad():  # as an app's own code may be
        result = cli("caption", CAT, "--model", tiny_model, "--method", "adapt", "--max-tokens", 8, "--json")
    steps = json.loads(result.stdout)["steps"]
    assert len(steps) == result.stderr.count("mean reward") == 5
    assert all(step["reward"] == pytest.approx(step["sas"] + step["nhp"], abs=1e-4) for step in steps)
    assert_one_line(cli("caption", CAT, "--method", "adapt", "--temperature", 1), 2, "no temperature")


@pytest.mark.parametrize(
    ("architecture", "tensor", "words"),
    [
        ("qwen2", "output.weight", "this one is qwen2"),
        ("llama", "rope_freqs.weight", "also has rope_freqs"),
        ("llama", "output.weight", "lacks output_norm"),
    ],
)
def test_other_kinds_of_model_are_refused(tmp_path, architecture, tensor, words):
    writer = gguf.GGUFWriter(tmp_path / "other.gguf", architecture)
    writer.add_block_count(0)
    finish(writer, dict.fromkeys(["token_embd.weight", tensor], np.ones((2, 2))))
    with pytest.raises(UsageError, match=words):
        TorchModel(tmp_path / "other.gguf")


def test_refusals_leave_the_captioner_working(tiny, monkeypatch):
    before = tiny.caption(CAT, method="flb", max_tokens=8).text
    with pytest.raises(UsageError, match="captions only"):
        tiny.chat(CAT).ask("Describe.", method="adapt")
    with monkeypatch.context() as patch, pytest.raises(FLBError, match="GB is free"):
        patch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=0))
        tiny.caption(CAT, **BRIEF)
    with monkeypatch.context() as patch, pytest.raises(FLBError, match="cannot reach"):
        patch.setattr("flb_edge.engine.norm_weights._GET_TENSOR", "no_such_symbol")
        tiny.caption(CAT, **BRIEF)
    assert tiny.caption(CAT, method="flb", max_tokens=8).text == before
