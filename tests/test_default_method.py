"""The checked method by every way in, with no download and no outside data."""

import shutil
from contextlib import closing

import pytest
from llama_cpp import Llama

from flb_edge import Captioner, FLBChatHandler
from tests.support import tiny_llava
from tests.support.helpers import CAT, COFFEE, about, cli, json_lines


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Under a catalogue name the tiny model has a calibration, without which it would step down to FLB."""
    model, projector = tiny_llava.write_pair(tmp_path_factory.mktemp("calibrated"), seed=4)
    return model.rename(model.with_name("smolvlm-256m.gguf")), projector


@pytest.fixture(scope="module")
def captions(pair):
    with Captioner(pair[0], threads=1) as captioner:
        found = [captioner.caption(photo, length="short") for photo in (CAT, COFFEE)]
        assert "".join(captioner.stream(CAT, length="short")) == found[0].text
    return found


def texts(dropped):
    return [each["text"] for each in dropped]


def test_the_library_checks_its_captions(captions):
    assert all((caption.method, caption.checked) == ("grounded", True) for caption in captions)
    assert captions[0].text != captions[1].text and captions[0].dropped
    assert all(caption.objects for caption in captions)


def test_the_command_gives_the_same_for_files_and_for_their_folder(pair, captions, tmp_path):
    photos = [shutil.copy(photo, tmp_path) for photo in (CAT, COFFEE)]
    for paths in (photos, [tmp_path]):
        result = cli("caption", *paths, "--model", pair[0], "--length", "short", "--json")
        for line, caption in zip(json_lines(result.stdout), captions, strict=True):
            assert (line["caption"], texts(line["dropped"])) == (
                caption.text,
                [d.text for d in caption.dropped],
            )


def test_an_own_llama_gives_the_same(pair, captions):
    handler = FLBChatHandler(pair[1], method="grounded", length="short")
    settings = {"n_threads": 1, "n_threads_batch": 1, "flash_attn": True, "verbose": False}
    with closing(Llama(str(pair[0]), chat_handler=handler, **settings)) as llama:
        answer = llama.create_chat_completion(about(CAT, "Describe this image."))
    assert answer["choices"][0]["message"]["content"] == captions[0].text
    assert (answer["flb_edge"]["method"], answer["flb_edge"]["checked"]) == ("grounded", True)
    assert texts(answer["flb_edge"]["dropped"]) == [each.text for each in captions[0].dropped]
