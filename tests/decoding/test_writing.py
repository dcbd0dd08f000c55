import pytest
from hypothesis import given
from hypothesis import strategies as st

from flb_edge.decoding.methods import describe
from flb_edge.decoding.text.sentences import ends_sentence
from flb_edge.errors import InputError
from flb_edge.options import CaptionOptions
from tests.support.scripted import ImageContext

STORY = " A dog runs. The sun is out. Two birds sing. Grass grows. A kite flies. Nobody minds."


def write(text, **options):
    image_context = ImageContext(text)
    written, pieces = image_context.run(describe(image_context, CaptionOptions(method="flb", **options)))
    assert "".join(pieces) == written.text
    return written


def test_each_length_stops_at_a_sentence_end():
    assert write(STORY, length="short").text == "A dog runs."
    assert write(STORY).text == "A dog runs. The sun is out. Two birds sing. Grass grows."
    assert write(STORY, length="long").text == STORY.strip()


def test_long_is_about_130_words():
    text = "".join(" " + " ".join(f"w{13 * n + i}" for i in range(13)) + "." for n in range(20))
    assert len(write(text, length="long").text.split()) == 130


def test_medium_does_not_let_the_model_stop_after_one_sentence():
    assert write(" A dog runs.").text == "A dog runs. Then more."


def test_markdown_becomes_prose():
    text = " A **big** dog.\n\n### Details:\n1. **Colour**: It is `brown`.\n- tail\n- **Size:** it is tall."
    assert write(text, length="long").text == "A big dog. It is brown. It is tall."


@pytest.mark.parametrize(
    "sentence", ["Mr. Fox is 3.5 feet tall.", 'A sign says "Stop. Look" in red.', "A U.S. flag waves."]
)
def test_full_stops_inside_a_sentence_do_not_end_it(sentence):
    assert write(f" {sentence} More.", length="short").text == sentence


def test_the_token_cap_keeps_the_last_whole_sentence():
    written = write(STORY, max_tokens=7)
    assert (written.text, written.finish_reason, written.tokens) == ("A dog runs.", "length", 7)


def test_a_cap_inside_the_first_sentence_still_gives_text():
    assert write(" A dog runs with a ball.", max_tokens=5).text == "A dog runs."


@pytest.mark.parametrize("loop", [" It is a dog." * 30, " It is a dog. It is very" + " very" * 90])
def test_loops_are_stopped_trimmed_and_reported(loop):
    written = write(" Look." + loop, length="long")
    assert (written.text, written.finish_reason) == ("Look. It is a dog.", "repetition")
    assert written.tokens < 40


def test_an_own_prompts_answer_keeps_its_form():
    assert write(" No", prompt="A dog?").text == "No"
    assert write(" 1. dog\n2. cat", prompt="List them.").text == "1. dog\n2. cat"


def test_terminal_escapes_are_removed():
    assert write(" A \x1b[31mred dog.", length="short").text == "A [31mred dog."
    assert "\x1b" not in write(" A \x1b[31mred dog.", prompt="Well?").text


@given(
    st.lists(
        st.sampled_from([" dog", " A", ".", "\n", " **", "#", " -", ":", " 1", '"', "!", "\x1b"]), max_size=40
    ),
    st.sampled_from(["short", "medium", "long"]),
    st.integers(1, 60),
)
def test_any_babble_gives_one_line_of_prose_or_a_clear_error(pieces, length, cap):
    try:
        text = write("".join(pieces), length=length, max_tokens=cap).text
    except InputError as error:
        assert "no words" in str(error)
    else:
        assert text.isprintable() and "*" not in text and not text.startswith("#")
        assert ends_sentence(text) or text.endswith(".")
