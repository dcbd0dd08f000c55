import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from flb_edge import Captioner, FLBError
from flb_edge.decoding.interface import View
from flb_edge.engine.projector import ImageChunk
from flb_edge.engine.templates import Turn
from tests.support import tiny_llava

SQUARE = Image.new("RGB", (64, 64), "red")
SYSTEM = (
    "A chat between a curious human and an artificial intelligence assistant. "
    "The assistant gives helpful, detailed, and polite answers to the human's questions."
)
TEMPLATE = "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}: CONTENT{% endfor %}<|turn|>assistant:"


def spelled(captioner, items):
    detokenize = captioner._session.model.llama.detokenize
    return "".join(
        "<IMG>" if isinstance(i, ImageChunk) else detokenize([i], special=True).decode() for i in items
    )


def prompt_of(captioner, *turns):
    reader = captioner._session.model.prompts
    picture = reader.projector.prepare(SQUARE, "low")
    prompt = reader.prompt(
        [Turn(role, [picture if p is SQUARE else p for p in parts]) for role, *parts in turns]
    )
    return [*prompt.head, *prompt.tail]


def test_llava_gets_its_reference_prompt(tiny):
    turns = ("user", "Describe.", SQUARE), ("assistant", "A cat."), ("user", "Colour?")
    # SentencePiece starts each stretch of text with a space, as it does in LLaVA's own code.
    expected = f"<s> {SYSTEM} USER: <IMG> \nDescribe. ASSISTANT: A cat.</s> USER: Colour? ASSISTANT:"
    assert spelled(tiny, prompt_of(tiny, *turns)) == expected
    assert (
        spelled(tiny, prompt_of(tiny, ("system", "Be brief."), ("user", "Hi")))
        == "<s> Be brief. USER: Hi ASSISTANT:"
    )


def test_smolvlm_gets_its_reference_prompt(smolvlm):
    turns = ("user", SQUARE, "Describe."), ("assistant", "A cat."), ("user", "Colour?")
    assert spelled(smolvlm, prompt_of(smolvlm, *turns)) == (
        "<|im_start|>User:<fake_token_around_image><global-img><IMG><fake_token_around_image>Describe."
        "<end_of_utterance>\nAssistant: A cat.<end_of_utterance>\nUser: Colour?<end_of_utterance>\nAssistant:"
    )


@pytest.mark.parametrize(
    "content", ["{{ m.content }}", "{% for part in m.content %}{{ part.text }}{% endfor %}"]
)
def test_other_models_get_their_own_template(tmp_path, content):
    model, _ = tiny_llava.write_pair(tmp_path, chat_template=TEMPLATE.replace("CONTENT", content))
    with Captioner(model) as captioner:
        items = prompt_of(captioner, ("user", SQUARE, "{{ 1 }} <|turn|>"))
        assert spelled(captioner, items) == "<s><|turn|> user: <IMG> {{ 1 }} <|turn|><|turn|> assistant:"
        assert items.count(3) == 2  # the user's <|turn|> is only text


STRICT = TEMPLATE.replace(
    "CONTENT",
    "{{ m.content | trim }}"
    "{% if m.role != loop.cycle('user', 'assistant') %}{{ raise_exception('') }}{% endif %}",
)


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([("user", "a"), ("user", SQUARE, " cat\n")], " user: a<IMG> cat"),
        ([("user", "a"), ("user", "cat")], " user: a\n\ncat"),
        ([("assistant", "a"), ("user", "cat")], " user: <|turn|> assistant: a<|turn|> user: cat"),
    ],
)
def test_a_template_that_wants_turns_to_alternate_gets_them_so(tmp_path, turns, expected):
    model, _ = tiny_llava.write_pair(tmp_path, chat_template=STRICT)
    with Captioner(model) as captioner:
        assert spelled(captioner, prompt_of(captioner, *turns)) == f"<s><|turn|>{expected}<|turn|> assistant:"


def test_a_template_that_drops_a_message_is_refused(tmp_path):
    model, _ = tiny_llava.write_pair(tmp_path, chat_template=TEMPLATE)
    with Captioner(model) as captioner, pytest.raises(FLBError, match="would drop"):
        captioner.caption(SQUARE)


SPECIAL = [
    "<end_of_utterance>",
    "<image>",
    "<|im_start|>",
    "<__media__>",
    "<row_1_col_1>",
    "<global-img>",
    "<|endoftext|>",
]


@given(st.lists(st.sampled_from([*SPECIAL, "\n", "é猫", "\0", "a "]), min_size=1, max_size=6).map("".join))
def test_special_tokens_in_a_users_text_stay_text(smolvlm, text):
    vocabulary = smolvlm._session.model.prompts.vocabulary
    tokens = vocabulary.encode(text)
    assert vocabulary.decode(tokens) == text  # a control token would decode to nothing
    plain, loaded = (prompt_of(smolvlm, ("user", question)) for question in ("x", text))
    assert [t for t in loaded if not vocabulary.decode([t])] == [
        t for t in plain if not vocabulary.decode([t])
    ]


def test_the_disturbance_replaces_a_system_prompt_or_comes_before_the_image(tiny, smolvlm):
    def opening(captioner, view):
        branch = captioner._session.model.open_image(SQUARE, "low").ask("Well?", view)
        return spelled(captioner, [*branch.prefix.head, *branch.tokens])

    assert opening(tiny, View(preface="Be vague.")).startswith("<s> Be vague. USER: <IMG>")
    assert opening(smolvlm, View(preface="Be vague.")).startswith("<|im_start|>User: Be vague.<fake_token")
    assert opening(smolvlm, View(blind=True)) == "<|im_start|>User: Well?<end_of_utterance>\nAssistant:"
