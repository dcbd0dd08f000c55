import gc
import re
import signal
import subprocess
import sys
from typing import get_args

import pytest
from PIL import Image

from flb_edge import Captioner, FirstLogitBoost, FLBError
from flb_edge.engine.projector import ImageChunk
from flb_edge.options import Method
from flb_edge.store.catalogue import DEFAULT_MODEL
from tests.support import tiny_llava
from tests.support.helpers import ASTRONAUT, CAT, COFFEE, ROCKET, json_lines, run_cli


def count_sentences(text):
    return len(re.findall(r"[.!?][\"”]?(?: |$)", text))


@pytest.mark.parametrize(
    ("photo", "subject"), [(CAT, "cat"), (COFFEE, "cup"), (ASTRONAUT, "woman|astronaut")]
)
def test_a_short_caption_is_one_sentence_about_the_subject(smolvlm, photo, subject):
    caption = smolvlm.caption(photo, length="short")
    assert re.search(subject, caption.text.lower()) and count_sentences(caption.text) == 1
    assert (caption.finish_reason, caption.model) == ("stop", "smolvlm-256m")


def test_default_captions_are_checked_whole_sentences_and_stream_in_pieces():
    with Captioner(DEFAULT_MODEL) as captioner:
        medium, long = captioner.caption(ASTRONAUT), captioner.caption(ASTRONAUT, length="long").text
        pieces = list(captioner.stream(ASTRONAUT, length="long"))
    assert medium.checked and re.search("space ?suit|astronaut", medium.text)
    assert 1 <= count_sentences(medium.text) <= 3 and len(medium.text.split()) < len(long.split()) < 170
    assert long.endswith(".") and not set("*#\n") & set(long)
    assert len(pieces) > 1 and "".join(pieces) == long


def test_an_own_prompt_is_answered(smolvlm):
    assert smolvlm.caption(CAT, prompt="Is there a cat? Answer yes or no.").text.lower().startswith("yes")


@pytest.mark.parametrize("method", ["grounded", "plain", "cutoff", "flb", "vcd", "icd", "m3id"])
def test_every_method_sees_the_cat(smolvlm, method):
    caption = smolvlm.caption(CAT, method=method, length="short", temperature=0.3)
    assert "cat" in caption.text.lower() and caption.method == method


def test_a_b_c_a_in_one_process_equal_fresh_processes(smolvlm_files):
    def captions(*photos):
        result = run_cli(
            "caption", *photos, "--model", "smolvlm-256m", "--temperature", 1, "--seed", 7, "--json"
        )
        assert result.stderr == ""
        return [line["caption"] for line in json_lines(result.stdout)]

    a, b, c, a_again = captions(CAT, COFFEE, ROCKET, CAT)
    assert [a_again, b, c] == [a, *captions(COFFEE), *captions(ROCKET)]  # the first A met a fresh process
    assert len({a, b, c}) == 3


def test_seeds_and_methods_change_the_text(smolvlm):
    settings = [
        {"method": "plain"},
        {"method": "flb", "gamma": 5},
        *({"temperature": 1, "seed": s} for s in (0, 1)),
    ]
    texts = [smolvlm.caption(CAT, max_tokens=24, **each).text for each in settings * 2]
    assert texts[:4] == texts[4:] and len(set(texts)) == 4


@pytest.mark.parametrize("size", [(8, 8), (257, 27), (4000, 500), (9, 5000)])
def test_odd_shapes_reach_the_model(tiny, size):
    assert tiny.caption(Image.new("RGB", size, "teal")).text


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(lambda: 1 / 0, ZeroDivisionError), (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt)],
)
def test_errors_and_ctrl_c_in_the_hook_reach_the_caller(tiny, monkeypatch, fault, raised):
    before, apply = tiny.caption(CAT, method="flb").text, FirstLogitBoost.apply
    with monkeypatch.context() as patch, pytest.raises(raised):
        patch.setattr(FirstLogitBoost, "apply", lambda *a: (a[-1] == 2 and fault(), apply(*a))[1])
        tiny.caption(COFFEE, method="flb")
    assert tiny.caption(CAT, method="flb").text == before


def test_use_after_closing_is_an_error_and_not_a_crash(tiny):
    stream = tiny.stream(CAT)
    next(stream)
    tiny.close()
    for use in (lambda: next(stream), lambda: tiny.caption(CAT)):
        with pytest.raises(FLBError, match="closed"):
            use()


def test_an_answer_ends_where_the_context_does(tiny):
    room = 2048 - tiny._session.model.open_image(Image.new("RGB", (8, 8)), "low").ask("x" * 1800).room
    assert tiny.caption(CAT, prompt="x" * (1800 + 2043 - room), method="plain").tokens == 5


def test_a_projector_of_another_model_is_refused(tiny_model, tmp_path):
    _, projector = tiny_llava.write_pair(tmp_path, width=32)
    with pytest.raises(FLBError, match="mismatch"):
        Captioner(tiny_model, mmproj=projector)


def test_importing_and_help_load_no_native_library():
    code = (
        "import sys, flb_edge, flb_edge.commands.main as m\n"
        "m.main(['caption', '--help'], standalone_mode=False)\n"
        "assert not {'llama_cpp', 'numpy', 'PIL', 'torch'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


@pytest.mark.parametrize("method", sorted({*get_args(Method)} - {"adapt"}))  # which has its own test
def test_no_picture_outlives_its_caption(smolvlm, method):
    """Python's collector counts objects and not megabytes, so a cycle would let a folder's memory grow."""

    def pictures():
        return sum(type(each) is ImageChunk for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = pictures()
        list(smolvlm.caption_many([CAT, b"no image"], method=method, max_tokens=24))
        smolvlm.caption(CAT, method=method, max_tokens=24)
        smolvlm.chat(CAT).ask("Describe this image.", method=method, max_tokens=8)
        assert pictures() == before
    finally:
        gc.enable()
