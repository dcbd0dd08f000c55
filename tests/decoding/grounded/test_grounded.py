import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from flb_edge.decoding.blank import blank_caption, flat_color
from flb_edge.decoding.grounded.composer import UNCLEAR
from flb_edge.decoding.grounded.evidence import UNCALIBRATED
from flb_edge.decoding.methods import describe
from flb_edge.options import CaptionOptions, Profile
from tests.support.scripted import Talker

OPENING = "A dog runs on a beach."


def write(talker, profile=None, **options):
    written, pieces = talker.run(describe(talker, CaptionOptions(**options), Profile(**profile or {})))
    assert "".join(pieces) == written.text  # nothing that was said is taken back
    assert "".join(piece.text for piece in written.pieces) in ("", written.text)
    return written


def names(written):
    return [sighting.name for sighting in written.objects]


def test_length_decides_how_many_sentences_may_follow():
    later = ["Gulls fly over a pier.", "A boat has a sail.", "A child holds a kite."]
    texts = [write(Talker([OPENING], later), length=length).text for length in ("short", "medium", "long")]
    assert texts == [" ".join([OPENING, *later[:count]]) for count in (0, 2, 3)]
    requests = ("Describe this image.", "Describe this image in detail.")
    assert [write(Talker([OPENING], later), prompt=prompt).text for prompt in requests] == texts[1:]


def test_the_truest_draft_wins_and_then_the_fullest():
    drafts = ["A wolf runs on a beach.", "A dog runs.", OPENING]
    assert write(Talker(drafts, absent=["wolf"])).text == OPENING


@pytest.mark.parametrize(
    ("draft", "doubts", "mended"),
    [
        ("A dog runs with a ball.", {"absent": ["ball"]}, "A dog runs."),
        ("A dog eats a green apple.", {"absent": ["green apple"]}, "A dog eats an apple."),
        ("A dog wears a red and blue coat.", {"absent": ["blue coat"]}, "A dog wears a coat."),
        ("A tray of 13 eggs.", {"absent": ["13 eggs"]}, "A tray of eggs."),
        ('A sign on a wall with "Kokoro" written.', {"shaky": ["Kokoro"]}, "A sign on a wall."),
        ("A pilot in a Boeing plane.", {"shaky": ["Boeing"]}, "A pilot in a plane."),
        ("A photo of a dog, possibly a pug, on a rug.", {}, "A dog on a rug."),
        ("A dog with a toy, possibly for a game, such as fetch.", {}, "A dog with a toy."),
        ("A dog on a rug, likely after a swim.", {}, "A dog on a rug."),
        ("A bowl of cereal with a kind of cereal.", {}, "A bowl of cereal."),
        ("A graph is shown in the image.", {}, "A graph."),
        (
            "A coyote on a rock.",
            {"unsure": ["coyote"], "shaky": ["coyote"], "kind": "animal"},
            "An animal on a rock.",
        ),
    ],
)
def test_a_doubtful_part_is_mended(draft, doubts, mended):
    assert write(Talker([draft], **doubts)).text == mended


def test_what_was_left_out_is_reported_and_is_no_keyword():
    written = write(Talker(["A dog runs with a ball."], absent=["ball"]))
    (dropped,) = written.dropped
    assert (dropped.text, dropped.object.name, names(written)) == ("with a ball", "ball", ["dog"])
    assert dropped.object.confidence < 0.5 < written.objects[0].confidence


@pytest.mark.parametrize("number", ["0.2", "12:30"])
def test_a_number_is_kept_or_lost_whole(number):
    draft = f"A clock on a wall with {number} written."
    assert write(Talker([draft])).text == draft
    assert write(Talker([draft], shaky=["2", "30"])).text == "A clock on a wall."


def test_a_negation_is_checked_and_a_true_one_is_kept():
    draft = "A man without a shirt holds a surfboard."
    written = write(Talker([draft], absent=["shirt"]))
    assert (written.text, names(written)) == (draft, ["man", "surfboard"])
    assert "shirt" not in write(Talker([draft])).text
    assert write(Talker([OPENING], ["A cat with no collar sits."], absent=["cat", "collar"])).text == OPENING


def test_one_dog_does_not_vouch_for_another():
    talker = Talker(["A brown dog on a beach."], ["A boy eats a hot dog."], absent=["hot dog"])
    assert "hot" not in write(talker).text


def test_keywords_are_singular_names_with_no_adjective_unless_it_is_part_of_the_name():
    assert names(write(Talker(["Someone has fun with orange ladybugs on leaves."]))) == ["ladybug", "leaf"]
    assert names(write(Talker(["A hot dog on a plate."], unsure=["dog"]))) == ["hot dog", "plate"]


@pytest.mark.parametrize(
    "sentence",
    [
        "A cat sleeps on a towel.",
        "There are no people here.",
        "The dog runs on the beach.",
        "The image is clear.",
        "The mood is one of joy.",
        "**Dog**: it is brown.",
    ],
)
def test_a_later_sentence_must_be_true_and_add_something(sentence):
    written = write(Talker([OPENING], [sentence], absent=["cat", "people"]))
    assert (written.text, [dropped.text for dropped in written.dropped]) == (OPENING, [sentence])


def test_nothing_refers_to_a_sentence_that_was_left_out():
    later = ["A man has a hat.", "He has a kite and a ball."]
    assert write(Talker([OPENING], later)).text.endswith(later[1])
    assert write(Talker([OPENING], later, absent=["man"])).text == OPENING


def test_confidence_is_what_a_later_claim_needs():
    later = ["Gulls fly over a pier."]
    assert write(Talker([OPENING], later), confidence=0.995).text != write(Talker([OPENING], later)).text


def test_when_nothing_passes_nothing_unchecked_goes_out():
    written = write(Talker([OPENING], absent=["dog", "beach"]))
    assert (written.text, written.objects, written.dropped[0].text) == (UNCLEAR, (), OPENING)


def test_a_limit_does_not_trade_a_true_opening_for_a_false_one_that_fits():
    written = write(Talker(["A dog runs across a wide beach.", "A wolf."], absent=["wolf"]), max_chars=20)
    assert (written.text, written.finish_reason) == ("A dog runs.", "length")


def test_a_model_that_will_not_answer_confirms_nothing():
    class Mute(Talker):
        def token(self, text):
            return super().token(text.replace("Yes", "Maybe").replace("No", "Well"))

    assert write(Mute([OPENING]), {"calibration": UNCALIBRATED}).text == UNCLEAR
    assert write(Mute([OPENING]), length="short").method == "flb"


def test_an_unknown_model_that_always_agrees_gets_flb():
    talker = Talker([OPENING])
    talker.absent = ()
    written = write(talker, length="short")
    assert (written.text, written.method, written.objects) == (OPENING, "flb", ())


def test_only_the_draft_in_the_lead_is_asked_about_and_each_thing_once():
    talker = Talker([OPENING, "A puppy."], ["The dog runs on the beach."])
    write(talker, {"calibration": UNCALIBRATED})
    assert talker.asked == ["dog", "beach"]


THINGS = st.sampled_from(["cat", "kite", "boat", "ball", "chair"])
FORMS = st.sampled_from(["A {} lies near a {}.", "The {} is wet.", "There is a {}, a {} and a rope."])
SENTENCES = st.lists(st.builds(str.format, FORMS, THINGS, THINGS), max_size=6)


@given(SENTENCES, SENTENCES, st.sets(THINGS), st.integers(3, 40), st.integers(20, 120))
def test_nothing_that_the_model_denies_is_said_and_limits_hold(drafts, later, absent, tokens, characters):
    talker = Talker([OPENING, *drafts], later, absent=absent)
    text = write(talker, length="long", max_tokens=tokens, max_chars=characters).text
    assert text.endswith(".") and not any(thing in text for thing in absent)
    assert len(talker.vocabulary.encode(text)) <= tokens + 1 and len(text) <= characters


@pytest.mark.parametrize(("color", "name"), [("white", "white"), ("#030204", "black"), ("#0000c8", "blue")])
def test_a_blank_picture_is_called_that(color, name):
    assert blank_caption(flat_color(Image.new("RGB", (640, 480), color))) == f"A blank {name} picture."


def test_sensor_noise_is_blank_but_a_line_of_text_or_a_small_moon_is_not():
    assert flat_color(Image.effect_noise((1920, 1080), 5).convert("RGB")) is not None
    page, night = Image.new("RGB", (1500, 2000), "white"), Image.new("RGB", (2000, 1500))
    ImageDraw.Draw(page).text((700, 900), "Intentionally left blank", "black")
    ImageDraw.Draw(night).ellipse((900, 300, 908, 308), "white")
    assert flat_color(page) is None and flat_color(night) is None
