import json

import pytest

from flb_edge.decoding.grounded.answers import checked_answer
from flb_edge.decoding.interface import Say
from flb_edge.decoding.messages import Message, about_the_newest
from flb_edge.decoding.methods import describe
from flb_edge.decoding.writing import Written
from flb_edge.options import CaptionOptions, Profile
from tests.support.scripted import Talker


def ask(prompt, answer, **talk):
    talker = Talker([answer], **talk)
    written, pieces = talker.run(describe(talker, CaptionOptions(prompt=prompt)))
    assert "".join(pieces) == written.text
    return written


def check_json(value, schema=None, pictures=({"absent": ["person", "cat"]},)):
    def writer():
        yield Say(text := json.dumps(value))
        return Written(text, "stop", 1, "flb")

    talkers, options = [Talker([""], **each) for each in pictures], CaptionOptions(prompt="Reply in JSON.")
    for talker in talkers:
        talker.vocabulary = talkers[0].vocabulary
    program = checked_answer(writer(), talkers, options, Profile(), schema and json.dumps(schema))
    written, pieces = talkers[0].run(program)
    assert pieces == [written.text]
    return json.loads(written.text), written.checked


@pytest.mark.parametrize(
    ("prompt", "said"),
    [
        ("What is the person doing?", "There is no person in the picture."),
        ("Is the woman wearing a hat?", "No, there is no person in the picture."),
        ("What colour are these cars?", "There are no cars in the picture."),
    ],
)
def test_a_false_premise_is_answered_as_one(prompt, said):
    written = ask(prompt, "Red.", absent=["person", "car"])
    assert (written.text, written.checked, written.method) == (said, True, "grounded")


def test_a_premise_that_nobody_could_see_is_not_refused():
    assert ask("What is the price?", "It is 4.", absent=["price"], kind="value").text == "It is 4."
    for prompt in ("Write a line in the active voice.", "Describe the car in the active voice."):
        assert ask(prompt, "A car waits.", absent=["voice"]).text == "A car waits."
    assert ask("Describe the car.", "It is red.", absent=["car"]).text == "There is no car in the picture."


@pytest.mark.parametrize(
    ("prompt", "answer", "kept"),
    [
        ("Summarize.", "A man walks by. He waves. A car is parked.", "A car is parked."),
        ("Summarize.", "A car is parked by a gate with a cat on it.", "A car is parked by a gate."),
        ("Summarize.", "A car is parked. In the second image, it has gone.", "A car is parked."),
        ("Summarize.", "A car is parked. A dog is looking at a cat.", "A car is parked."),
        ("List the objects.", "car, cat, tree and gate", "car, tree, gate"),
        ("List the objects.", "- car\n- cat\n- gate", "- car\n- gate"),
    ],
)
def test_what_is_not_there_goes(prompt, answer, kept):
    written = ask(prompt, answer, absent=["person", "cat"])
    assert (written.text, written.checked) == (kept, True) and written.dropped
    assert not {"cat", "man"} & {found.name for found in written.objects}


@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        ("How many cats are there?", "0"),
        ("Is there a cat?", "No, there is no cat."),
        ("Is there a cat?", "Yes, there is a cat."),
        ("What does it eat?", "Bears eat fish, and might take a cat."),
        ("Tell me about it.", 'A sign with the words "a cat lives here" on a gate.'),
        ("Tell me about it.", "1. A gate\n2. A red car"),
    ],
)
def test_a_true_answer_is_not_touched(prompt, answer):
    written = ask(prompt, answer, absent=["cat", "fish"])
    assert (written.text, written.checked, written.dropped) == (answer, True, ())


def test_an_answer_of_which_nothing_holds_gives_way_to_a_caption():
    talker = Talker(["People are walking.", *["A gate in a field."] * 5], absent=["person"])
    written, pieces = talker.run(describe(talker, CaptionOptions(prompt="Summarize.")))
    assert (
        pieces == [written.text] == ["A gate in a field."]
        and written.dropped[0].text == "People are walking."
    )


def test_a_reading_is_left_whole_and_not_called_checked():
    written = ask("What does it say?", "Beware of the cat.", absent=["cat"])
    assert (written.text, written.checked) == ("Beware of the cat.", False)


def test_json_loses_false_labels_and_sentences_and_gets_real_confidences():
    labels = [{"name": name, "confidence": 0} for name in ("cat", "car")]
    value, checked = check_json(
        {"labels": labels, "tags": ["man", "gate"], "n": 0, "s": "A man runs. It rains."}
    )
    assert checked and value["labels"] == [{"name": "car", "confidence": 1.0}]
    assert (value["tags"], value["n"], value["s"]) == (["gate"], 0, "There is no person in the picture.")


def test_json_stays_within_its_schema_or_is_not_called_checked():
    drafted = ["A man walks up the drive and rings the bell twice."]
    schema = {"type": "array", "minItems": 1, "items": {"type": "string", "minLength": 45}}
    assert check_json(drafted, schema) == (["There is no person in the picture.".ljust(45)], True)
    assert check_json(drafted, {"const": drafted}) == (drafted, False)


def test_a_title_is_checked_in_spite_of_its_capitals():
    assert check_json({"title": "The Person Entering the Door"})[0] == {
        "title": "There is no person in the picture."
    }


def test_links_and_ids_in_json_are_left_alone():
    assert check_json(["https://example.com/cat", "cat_01"]) == (["https://example.com/cat", "cat_01"], True)


def test_a_thing_in_any_picture_counts():
    assert check_json(["cat", "boat"], pictures=[{"absent": ["boat"]}, {"absent": ["cat", "boat"]}])[0] == [
        "cat"
    ]


@pytest.mark.parametrize(
    ("question", "keeps_all"),
    [
        ("Describe this image.", False),
        ("What is on the saucer?", False),
        ("Is the floor the same in both?", True),
        ("Which picture is brighter?", True),
        ("Would the cat like it?", True),
    ],
)
def test_a_new_picture_is_alone_in_view_unless_the_question_looks_back(question, keeps_all):
    system, first = Message("system", ["Be brief."]), Message("user", [b"one", "What is this?"])
    messages = [system, first, Message("assistant", ["A cat."]), Message("user", [b"two", question])]
    assert about_the_newest(messages) == (messages if keeps_all else [system, messages[-1]])
