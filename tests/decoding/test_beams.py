from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flb_edge.decoding.contrast import log_softmax
from flb_edge.decoding.methods import beam_search
from flb_edge.errors import InputError
from flb_edge.options import CaptionOptions
from tests.support.scripted import Scene, Vocabulary


def search(scene, **settings):
    found, _ = scene.run(beam_search(scene.vocabulary, CaptionOptions(**settings)).run(scene.ask("")))
    assert not scene.open
    return found


@given(st.integers(0, 10**6))
def test_enough_beams_find_every_answer_in_order(seed):
    scene = Scene(" red blue")

    def logits(tokens):
        values = np.full(Vocabulary.size, -np.inf, np.float32)
        values[scene.script] = np.random.default_rng([seed, *tokens]).normal(size=2)
        return values

    def log_probability(tokens):
        return sum(log_softmax(logits(tokens[:end]))[token] for end, token in enumerate(tokens))

    scene.logits = lambda branch: logits(branch.tokens)
    found = search(scene, prompt="Which?", beams=8, max_tokens=3)
    assert [beam.tokens for beam, _ in found] == sorted(product(scene.script, repeat=3), key=log_probability)[
        ::-1
    ]
    assert len(search(scene, prompt="Which?", beams=3, max_tokens=3)) == 3


def test_a_beam_ends_with_its_last_sentence_and_loses_its_markdown():
    scene = Scene(" A **cat** sits. A dog runs. Then")
    ((beam, written),) = search(scene, length="short", beams=1)
    assert (written.text, scene.vocabulary.decode(beam.tokens)) == ("A cat sits.", " A **cat** sits.")


def test_the_model_cannot_end_before_the_lengths_minimum():
    assert search(Scene(" A cat sits."), beams=1)[0][1].text == "A cat sits. Then more."


def test_no_words_is_an_error():
    scene = Scene("")
    scene.logits = lambda branch: np.where(np.arange(Vocabulary.size), -np.inf, 0).astype(np.float32)
    with pytest.raises(InputError, match="no words"):
        search(scene)
