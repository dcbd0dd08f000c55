"""What the server makes of a request before the model reads it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from flb_edge.decoding.messages import Message
from flb_edge.server.frames import count_images, thinned
from flb_edge.server.json_examples import schema_shown_in
from tests.support.helpers import data_url


def frame(place):
    """A small figure in a still scene."""
    image = Image.linear_gradient("L").convert("RGB")
    image.paste("red", (place % 8 * 32, place // 8 * 32, place % 8 * 32 + 32, place // 8 * 32 + 32))
    return image


def test_a_brief_event_survives_with_its_label():
    frames = [frame(20 if number == 31 else 0) for number in range(40)]
    parts = [part for number, each in enumerate(frames) for part in (f"Image {number}:", each)]
    (kept,) = thinned([Message("user", ["Say what happens in the following frames:", *parts, "Who?"])], 16)
    assert kept.text == "Say what happens in the following frames:\nImage 0:\nImage 31:\nWho?"
    assert kept.images == [frames[0], frames[31]]


@given(st.lists(st.integers(0, 4), min_size=1, max_size=4), st.integers(1, 8))
def test_the_newest_images_stay_and_nothing_goes_that_fits(counts, most):
    messages = [Message("user", [*map(frame, range(count)), "Hm?"]) for count in counts]
    kept = thinned(messages, most)
    assert count_images(kept) == min(most, sum(counts)) and len(kept[-1].images) == min(most, counts[-1])
    assert [message.text for message in kept] == ["Hm?"] * len(counts)


def test_images_that_would_fill_the_context_are_thinned_further(quick, tmp_path):
    parts = []
    for place in range(16):
        frame(place).save(tmp_path / "frame.png")
        parts.append({"type": "image_url", "image_url": data_url(tmp_path / "frame.png")})

    def ask(*parts):
        request = {"messages": [{"role": "user", "content": parts}], "max_tokens": 2, "method": "plain"}
        return quick.post("/v1/chat/completions", json=request).json()

    def text(words):
        return {"type": "text", "text": "word " * words}

    context = quick.get("/props").json()["default_generation_settings"]["n_ctx"]
    short, longer = (ask(*parts, text(words)) for words in (1, 11))
    per_word = (longer["usage"]["prompt_tokens"] - short["usage"]["prompt_tokens"]) // 10
    full = ask(*parts, text(2 + (context - short["usage"]["prompt_tokens"]) // per_word))
    assert full["flb_edge"]["images_used"] < short["flb_edge"]["images_used"] == 16


def test_an_example_becomes_a_schema():
    schema = schema_shown_in(
        'Give a score (0-1). Use this format:\n```json\n{"tags": [""], "score": 0, "n": 1}```'
    )
    assert schema["required"] == ["tags", "score", "n"] and schema["properties"] == {
        "tags": {"type": "array", "items": {"type": "string"}},
        "score": {"type": "number", "minimum": 0, "maximum": 1},
        "n": {"type": "number"},
    }


@pytest.mark.parametrize(
    "prompt",
    [
        'The sensor said {"door": "open"}. What do you see?',
        "Use the format {name}.",
        'Keep to this schema: {"type": "object", "properties": {}}',
        "Like " + '{"a":' * 5000,
    ],
    ids=["data", "placeholder", "schema", "endless"],
)
def test_other_json_in_a_prompt_is_no_example(prompt):
    assert schema_shown_in(prompt) is None
