import pytest
from hypothesis import given
from hypothesis import strategies as st

from flb_edge.caption import Piece
from flb_edge.decoding import grounded
from flb_edge.decoding.methods import describe
from flb_edge.decoding.nouns import find_things
from flb_edge.decoding.objections import stutter_at
from flb_edge.options import CaptionOptions, Profile
from tests.support.scripted import Talker

OPENING = "A dog runs on a beach."


@pytest.fixture(autouse=True, scope="module")
def few_cues():
    """The stand-in has nothing to say to most of them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grounded, "_CUES", grounded._CUES[:1])
        patch.setattr(grounded, "_LAST_CUES", ())
        yield


def write(talker, profile=None, **options):
    written, pieces = talker.run(
        describe(talker, CaptionOptions(**{"length": "long"} | options), Profile(**profile or {}))
    )
    assert "".join(pieces) == written.text  # nothing that was said is taken back
    return written


def test_it_opens_with_the_short_caption_and_then_elaborates():
    written = write(Talker([OPENING], ["The dog is brown.", "Gulls fly over the pier."]))
    assert (written.text, written.method) == (
        f"{OPENING} The dog is brown. Gulls fly over the pier.",
        "grounded",
    )
    assert [sighting.name for sighting in written.objects] == ["dog", "beach", "gulls", "pier"]
    assert all(sighting.confidence == 0.993 for sighting in written.objects)


def test_a_false_sentence_is_replaced_by_another():
    written = write(Talker([OPENING], ["The cat is asleep.", "The dog is brown."], absent=["cat"]))
    assert written.text == f"{OPENING} The dog is brown."
    assert (written.dropped[0].text, written.dropped[0].why) == ("The cat is asleep.", "not seen: cat, 0.05")


def test_a_false_ending_is_cut_off():
    written = write(Talker([OPENING], ["The dog wears a collar and a bell."], absent=["bell"]))
    assert written.text == f"{OPENING} The dog wears a collar." and written.dropped[0].text == "and a bell."
    assert "bell" not in [sighting.name for sighting in written.objects]


def test_a_false_subject_of_the_opening_is_rewritten():
    assert (
        write(Talker(["A wolf runs on a beach.", OPENING], [], absent=["wolf"]), length="short").text
        == OPENING
    )


def test_the_opening_and_scenery_need_less_confidence_than_later_objects():
    talker = Talker(
        [OPENING], ["A kite is flying high.", "The sky is pale blue."], unsure=["dog", "kite", "sky"]
    )
    assert write(talker, {"confidence": 0.9}).text == f"{OPENING} The sky is pale blue."


def test_a_stuck_model_is_turned_to_the_background_and_then_to_what_it_has_named():
    sentences = [
        "The cat is asleep.",
        "A boat sails by.",
        "In the background, a boat sails.",
        "The beach is rocky.",
    ]
    written = write(Talker([OPENING], sentences, absent=["cat", "boat"]))
    assert written.dropped[1].text == "In the background, a boat sails."
    assert written.text == f"{OPENING} The beach is rocky."


def test_each_thing_is_asked_about_once():
    talker = Talker([OPENING], ["The dog is brown.", "The dogs in the background are wet."])
    write(talker)
    assert talker.asked == ["submarine", "dog", "beach"]


@pytest.mark.parametrize(
    ("sentence", "kept"),
    [
        ("The dog is very wet, likely after a swim.", " The dog is very wet."),
        ("There are no people here.", ""),
        ("The dog runs on the beach.", ""),
        ("The image is clear.", ""),
        ("**Dog**: it is brown.", ""),
    ],
)
def test_guesses_denials_repeats_and_markdown_go(sentence, kept):
    assert write(Talker([OPENING], [sentence])).text == OPENING + kept


def test_the_anchor_turns_a_close_choice_and_the_change_is_recorded():
    sentences = ["The brown dog chases a stick.", "The brown dog chases a ball."]
    assert "chases a stick" in write(Talker([OPENING], sentences, anchored=["ball"]), gamma=0).text
    written = write(Talker([OPENING], sentences, anchored=["ball"]))
    assert "".join(piece.text for piece in written.pieces) == written.text
    assert Piece(" ball", instead_of="stick") in written.pieces


def test_an_own_question_is_boosted_but_never_checked():
    talker = Talker([OPENING], ["The cat is asleep."], absent=["cat"])
    written = write(talker, prompt="What does the cat do? Answer in JSON.")
    assert (written.text, written.method, talker.asked) == ("The cat is asleep.", "grounded", [])


def test_an_own_request_for_a_description_is_checked_but_keeps_a_true_denial():
    talker = Talker(
        [OPENING], ["The cat is asleep.", "There is no dog.", "A gull flies by."], absent=["cat", "dog"]
    )
    assert write(talker, prompt="Describe this image.").text == "There is no dog. A gull flies by."


@pytest.mark.parametrize("flaw", [{"absent": ("nothing",)}, {"rewinds": False}, {"absent": ("",)}])
def test_a_model_that_always_agrees_cannot_rewind_or_never_agrees_gets_flb(flaw):
    talker = Talker([OPENING], ["The dog is brown."])
    vars(talker).update(flaw)
    written = write(talker, length="short")
    assert (written.text, written.method, written.objects) == (OPENING, "flb", ())


THINGS = st.sampled_from(["cat", "kite", "boat", "ball", "chair"])
FORMS = st.sampled_from(
    ["A {} lies by a {}.", "The {} is wet.", "There is a {}, a {} and a rope.", "It hides a {}."]
)


@given(
    st.lists(st.builds(str.format, FORMS, THINGS, THINGS), max_size=8), st.sets(THINGS), st.integers(7, 60)
)
def test_nothing_that_the_model_denies_is_ever_said(sentences, absent, cap):
    talker = Talker([OPENING], sentences, absent=absent)
    written = write(talker, max_tokens=cap)
    assert written.text.startswith(OPENING) and written.text.endswith(".")
    assert not any(thing in written.text for thing in absent)
    assert len(talker.vocabulary.encode(written.text)) <= cap


@pytest.mark.parametrize(
    ("sentence", "phrases"),
    [
        ("A man rides a red bike in the foreground of the image.", ["man", "red bike"]),
        ("The tennis balls are next to a hot dog.", ["tennis balls", "hot dog"]),
        ("A kitchen with a stove, sink, and a teddy bear.", ["kitchen", "stove", "sink", "teddy bear"]),
        ("There is a remote near the traffic light.", ["remote", "traffic light"]),
        ('The sign says "Cats and dogs".', ["sign"]),
        ("The overall atmosphere is one of calmness.", []),
        ("A black and white photo of a zorbler's hat.", ["zorbler", "hat"]),
    ],
)
def test_things_are_found_in_open_vocabulary(sentence, phrases):
    assert [thing.phrase for thing in find_things(sentence)] == phrases


@given(st.text(max_size=60))
def test_any_text_can_be_searched_for_things(text):
    assert all(0 <= thing.start < len(text) and thing.name for thing in find_things(text))


@pytest.mark.parametrize(
    ("text", "at"),
    [
        (" The trucks truck", 12),
        (" A bottle of milk, a bottle of water, a bottle", 40),
        (" A white shirt, a white hat and a white", None),
        (" A cat sits on a cat", None),
    ],
)
def test_stutters(text, at):
    assert stutter_at(text) == at
