import pytest
from hypothesis import given
from hypothesis import strategies as st

from flb_edge.decoding.grounded.claims import find_claims
from flb_edge.decoding.text.nouns import find_things, singular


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


def test_every_kind_of_claim_is_found():
    sentence = 'Two red cars pass near a Shell station marked "24 h" at 12:30.'
    assert [(claim.kind, sentence[claim.start : claim.end]) for claim in find_claims(sentence)] == [
        *[
            ("count", "Two"),
            ("attribute", "red"),
            ("thing", "cars"),
            ("action", "pass"),
            ("relation", "near"),
        ],
        *[("name", "Shell"), ("thing", "station"), ("action", "marked"), ("reading", '"24 h"')],
        *[("relation", "at"), ("reading", "12:30")],
    ]


@pytest.mark.parametrize(
    ("sentence", "denied"),
    [
        ("A man without a shirt holds a surfboard.", ["shirt"]),
        ("There are no cars or people, only a dog.", ["cars", "people"]),
        ('A sign that says "No dogs" on a gate.', []),
    ],
)
def test_a_negation_reaches_only_its_own_things(sentence, denied):
    assert [claim.subject for claim in find_claims(sentence) if claim.thing and claim.is_denied] == denied


@given(st.text(max_size=60))
def test_any_text_has_claims_inside_it(text):
    assert all(0 <= claim.start < claim.end <= len(text) for claim in find_claims(text))


def test_singulars():
    plurals = "leaves knives women children people buses puppies ties gloves chopsticks jeans grass"
    singulars = "leaf knife woman child person bus puppy tie glove chopstick jeans grass"
    assert " ".join(map(singular, plurals.split())) == singulars
    assert [singular("wine glasses"), singular("swim shorts")] == ["wine glass", "swim shorts"]
