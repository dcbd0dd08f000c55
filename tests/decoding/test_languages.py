import pytest

from flb_edge import InputError
from flb_edge.decoding.messages import Message
from flb_edge.decoding.text.languages import in_english


def asked(prompt, model="smolvlm2-500m"):
    (message,), warning = in_english([Message("user", [b"image", prompt])], model)
    return message.text, warning


@pytest.mark.parametrize(
    "prompt",
    [
        "Name the subject. Respond in {}.",
        "Give your answer in {}",
        "Write a short caption in {} with no markup.",
    ],
)
@pytest.mark.parametrize("language", ["German", "japanese", "Brazilian Portuguese", "Français"])
def test_another_language_becomes_english_with_a_warning(prompt, language):
    text, warning = asked(prompt.format(language))
    assert text == prompt.format("English") and f"not in {language.split()[-1].title()}" in warning
    assert asked(prompt.format(language), "gemma-3-4b") == (prompt.format(language), None)


@pytest.mark.parametrize(
    "prompt",
    [
        "Describe the man in French uniform.",
        "Is the label written in German?",
        "Answer yes or no: is the sign in Greek?",
        "What does 出口 mean?",
        'Does it say "Das ist ein Bild"?',
        "La Jolla or El Paso?",
        "Hi",
        "",
    ],
)
def test_english_about_a_language_is_left_alone(prompt):
    assert asked(prompt) == (prompt, None)


@pytest.mark.parametrize(
    "prompt",
    ["Was ist auf dem Bild?", "Décris cette image.", "¿Qué hay en la foto?", "描述这张图片", "Опиши фото."],
)
def test_a_prompt_in_another_language_is_refused(prompt):
    with pytest.raises(InputError, match="only English"):
        asked(prompt)
