import json
import re
import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flb_edge import Cancelled, InputError
from flb_edge.decoding.interface import Say
from flb_edge.decoding.messages import Message
from flb_edge.decoding.replies import JSON_TOKENS
from flb_edge.decoding.rules.boost import FirstLogitBoost
from flb_edge.decoding.text.output_format import OutputFormat
from flb_edge.decoding.text.stops import until
from flb_edge.decoding.writing import Written
from flb_edge.engine.projector import Projector
from flb_edge.options import CaptionOptions
from tests.runtime.test_gpu_faults import PRETEND_GPU
from tests.support.helpers import CAT, COFFEE, cli, json_lines


def test_later_turns_see_the_image_and_the_earlier_ones(smolvlm):
    chat = smolvlm.chat(CAT)
    first = chat.ask("Is this a photo?", max_tokens=20)
    second = "".join(chat.stream("What animal is this?", max_tokens=20))
    chat.show(COFFEE)
    third = chat.ask("What is on the saucer?", max_tokens=20)
    assert "cat" in second.lower() and re.search("cup|spoon", third.text.lower())
    fourth = chat.ask("How do both pictures differ?", max_tokens=20)
    assert all((reply.method, reply.checked) == ("grounded", True) for reply in (first, third, fourth))
    assert third.prompt_tokens < first.prompt_tokens + 64 < fourth.prompt_tokens  # the cat is back in view
    assert [message.text for message in chat.messages[1::2]] == [first.text, second, third.text, fourth.text]


def test_a_request_for_a_description_gets_the_newest_picture(smolvlm):
    chat = smolvlm.chat(CAT)
    chat.ask("What is this?", max_tokens=20)
    chat.show(COFFEE)
    described = chat.ask("Describe this image.", length="short").text
    assert "cup" in described and "cat" not in described


def test_each_image_is_encoded_once_and_each_reply_has_its_own_first_logit(tiny, monkeypatch):
    encoded, firsts, encode, apply = [], [], Projector.encode, FirstLogitBoost.apply
    monkeypatch.setattr(Projector, "encode", lambda *arguments: encoded.append(1) or encode(*arguments))

    def spy(self, scores, first, step):
        firsts.extend([(first.tobytes(), scores.tobytes())] * (step == 0))
        return apply(self, scores, first, step)

    monkeypatch.setattr(FirstLogitBoost, "apply", spy)
    chat = tiny.chat(CAT, COFFEE, system="Be brief.")
    for question in ("One?", "Two?", "Three?"):
        chat.ask(question, max_tokens=5)
    assert len(encoded) == 2 and len(set(firsts)) == 3 and all(first == own for first, own in firsts)


def test_a_full_context_is_refused_and_the_conversation_goes_on(tiny):
    chat = tiny.chat(CAT)
    with pytest.raises(InputError, match="too long"):
        chat.ask("word " * 9000)
    assert chat.ask("Hm?").text == tiny.chat(CAT).ask("Hm?").text and len(chat.messages[0].images) == 1


def test_the_command(tiny_model, tiny):
    lines = (
        f"\ufeffOne?\r\n\n/image {COFFEE}\nCompare them.\n/image missing.jpg\n/reset\nOne?\n/quit\nNever?\n"
    )
    result = cli("chat", CAT, "--model", tiny_model, "--threads", 1, "--json", input=lines)
    one, two, again = json_lines(result.stdout)
    assert one["caption"] == again["caption"] == tiny.chat(CAT).ask("One?").text
    assert two["prompt_tokens"] > one["prompt_tokens"]
    loops = sum(reply["finish_reason"] == "repetition" for reply in (one, two, again))  # each gets a line
    assert result.exit_code == 1 and result.stderr.count("\n") == 1 + loops and "missing.jpg" in result.stderr


def test_an_image_shown_while_a_reply_streams_goes_with_the_next_question(tiny):
    chat = tiny.chat(CAT)
    stream = chat.stream("One?")
    next(stream)
    chat.show(COFFEE)
    list(stream)
    chat.ask("Two?")
    assert [len(message.images) for message in chat.messages[::2]] == [1, 1]


def test_cancel_stops_the_work_in_hand_and_no_later_work(tiny, monkeypatch):
    expected, encode = tiny.caption(CAT).text, Projector.encode

    def encode_and_cancel(*arguments):
        (thread := threading.Thread(target=tiny.cancel)).start()
        thread.join()
        return encode(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Projector, "encode", encode_and_cancel)
        for work in (
            lambda: tiny.caption(CAT),
            lambda: list(tiny.caption_many([CAT] * 3)),
            lambda: tiny.chat(CAT).ask("Hm?"),
        ):
            with pytest.raises(Cancelled):
                work()
    assert tiny.caption(CAT).text == expected


def test_close_frees_the_memory(smolvlm_files):
    """In a new process. This one has freed memory to reuse, and other captioners' pages to give back."""
    program = """
import psutil, sys, flb_edge.engine.model
from flb_edge import Captioner
memory = lambda: psutil.Process().memory_info().rss
before, kept = memory(), []
for _ in range(3):
    with Captioner(sys.argv[1]) as captioner:
        kept.append(captioner)
        captioner.chat().ask("Hi", max_tokens=2)
        loaded = memory()
print(loaded - before, memory() - before)
"""
    printed = subprocess.check_output([sys.executable, "-c", program, smolvlm_files.model.parent])
    loaded, left = map(int, printed.split())
    assert loaded > 150e6 and left < 100e6


def test_the_library_prints_nothing_even_when_it_falls_back(tiny_model):
    faulty = PRETEND_GPU.replace('"--multiprocessing-fork" in sys.orig_argv', "True").replace(
        "FAULT", "raise EngineError('x')"
    )
    work = """
from flb_edge import Captioner
with Captioner(sys.argv[1]) as captioner:
    assert [captioner.caption(sys.argv[2]).device for _ in range(2)] == ["cuda0", "cpu"]
"""
    done = subprocess.run([sys.executable, "-c", faulty + work, tiny_model, CAT], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


@given(
    st.lists(st.text("abc", min_size=1, max_size=4), max_size=6),
    st.lists(st.text("abc", min_size=1, max_size=3), max_size=2),
)
def test_stops_cut_the_pieces_as_they_cut_the_whole(pieces, stops):
    text = "".join(pieces)
    *said, written = until([*map(Say, pieces), Written(text, "length", 1)], stops)
    expected = min((text.partition(stop)[0] for stop in stops), key=len, default=text)
    assert "".join(piece.text for piece in said) == written.text == expected


def test_json_is_finished_even_if_its_schema_needs_more_than_the_usual_tokens(tiny):
    form = OutputFormat(json.dumps({"type": "string", "minLength": 3000}))
    *_, reply = tiny._session.reply([Message("user", ["Go."])], CaptionOptions(), False, form)
    assert len(json.loads(reply.text)) >= 3000 and reply.tokens > JSON_TOKENS
