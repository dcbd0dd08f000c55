"""JSON schemas and stop strings, against a model that never ends by itself."""

import json

import jsonschema
import numpy as np
import pytest

from flb_edge.decoding.methods import describe
from flb_edge.decoding.text.schema import SchemaMask, follows
from flb_edge.decoding.text.stops import ending_at
from flb_edge.options import CaptionOptions
from tests.support.scripted import ImageContext, Talker


class Characters:
    pieces = ["", *map(chr, range(32, 127)), '",', "},", " -"]
    size, end_tokens = len(pieces), [0]

    def encode_after(self, text):
        return [self.pieces.index(character) for character in text]

    def decode(self, tokens):
        return "".join(self.pieces[token] for token in tokens)

    def piece(self, token):
        return self.pieces[token].encode()


def written(schema, cap, liking):
    """`liking` gives the pieces that the model would have next, best first."""
    vocabulary, tokens = Characters(), []
    mask = SchemaMask(json.dumps(schema), vocabulary, cap)
    for _ in range(cap):
        logits = np.zeros(vocabulary.size, np.float32)
        logits[vocabulary.pieces.index(" ")] = -1
        for rank, piece in enumerate(reversed(liking(vocabulary.decode(tokens))), 1):
            logits[vocabulary.pieces.index(piece)] = rank
        if not (token := int(mask(tokens, logits).argmax())):
            break
        tokens.append(token)
    return json.loads(vocabulary.decode(tokens))


def holding(**fields):
    return {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}


@pytest.mark.parametrize("cap", [70, 400])
@pytest.mark.parametrize("loops", [True, False])
@pytest.mark.parametrize(
    "form",
    [{"format": name} for name in ("uri", "email", "date-time", "uuid")] + [{"pattern": r"^[a-z]+-\d{3}$"}],
    ids=str,
)
def test_a_string_with_a_format_is_brought_to_its_end(form, loops, cap):
    random, schema = np.random.default_rng(0), holding(a={"type": "string", **form})
    answer = written(schema, cap, lambda text: ["a" if loops else random.choice([*"abcdef"]), "1"])
    jsonschema.validate(answer, schema, format_checker=jsonschema.FormatChecker())
    assert len(answer["a"]) < 110


def test_a_list_of_objects_ends_once_it_repeats_itself_and_no_number_is_cut():
    def liking(text):
        return ["},"] if text.endswith("25") else ["5"] if text.endswith("2") else ["2", "}", ",", "{"]

    items = holding(name={"const": "a passing bicycle"}, count={"type": "integer"})
    answer = written({"type": "array", "items": items}, 400, lambda text: [*liking(text), "}", "{"][:5])
    assert [item["count"] for item in answer] == [25] * 3


def test_haste_makes_no_number_negative_and_pads_no_text():
    story = "Nobody came to the door, and the yard stayed empty."

    def liking(text):
        if text.count('"') == 3:
            return [story[len(text.split('"')[3]) :][:1] or '"']
        return [" ", " -"] if text.endswith('"b":') else ["1"] if text.endswith(" ") else ["}"]

    schema = holding(a={"type": "string", "minLength": len(story)}, b={"type": "integer"})
    assert written(schema, 70, liking) == {"a": story, "b": 1}


@pytest.mark.parametrize(
    ("more", "allows"),
    [
        ({}, False),
        ({"additionalProperties": True}, True),
        ({"required": ["a", "b"]}, True),
        ({"allOf": [{"type": "object", "properties": {"b": {}}}]}, True),
    ],
)
def test_no_field_is_invented_unless_the_schema_asks_for_it(more, allows):
    schema = {"type": "object", "properties": {"a": {}}, **more}
    assert follows(json.dumps(schema), '{"a": 1, "b": 2}') == allows


def test_a_number_ends_where_the_model_would_end_it():
    def liking(text):
        return [",", "0"] if text[-1:].isdigit() else ["1", "}"]

    assert written(holding(level={"type": "integer"}), 400, liking) == {"level": 1}


def test_a_length_limit_cuts_no_word():
    def liking(text):
        return [story[len(text) - 1]] if text else []

    story = "Someone walks up the path, looks through the window and knocks repeatedly before leaving"
    assert written({"type": "string", "maxLength": 68}, 400, liking) == story[:62]


@pytest.mark.parametrize(("stop", "most_tokens"), [("5", 9), ("2, 3", 5)])
def test_a_stop_ends_the_writing_within_a_sentence(stop, most_tokens):
    context = ImageContext(", ".join(map(str, range(1, 60))))
    program = describe(context, CaptionOptions(prompt="Count.", method="plain"))
    answer, _ = context.run(ending_at(program, [stop], context.vocabulary))
    assert answer.text.endswith(stop) and answer.tokens == most_tokens


def test_a_stop_ends_a_checked_caption():
    def caption(*stops):
        context = Talker(["A dog on a beach."], ["A boat is near a pier.", "A kite is in the sky."])
        program = describe(context, CaptionOptions(length="long"))
        return context.run(ending_at(program, stops, context.vocabulary))[0]

    whole, stopped = caption(), caption("beach")
    assert stopped.text == "A dog on a beach." != whole.text and stopped.tokens < whole.tokens
    assert [found.name for found in stopped.objects] == ["dog", "beach"]
