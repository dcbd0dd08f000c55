from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flb_edge.decoding.methods import beam_search
from flb_edge.decoding.rules.contrast import log_softmax
from flb_edge.errors import InputError
from flb_edge.options import CaptionOptions
from tests.support.scripted import ImageContext, Vocabulary


def search(image_context, **settings):
    found, _ = image_context.run(
        beam_search(image_context.vocabulary, CaptionOptions(**settings)).run(image_context.ask(""))
    )
    assert not image_context.open
    return found


@given(st.integers(0, 10**6))
def test_enough_beams_find_every_answer_in_order(seed):
    image_context = ImageContext(" red blue")

    def logits(tokens):
        values = np.full(Vocabulary.size, -np.inf, np.float32)
        values[image_context.script] = np.random.default_rng([seed, *tokens]).normal(size=2)
        return values

    def log_probability(tokens):
        return sum(log_softmax(logits(tokens[:end]))[token] for end, token in enumerate(tokens))

    image_context.logits = lambda branch: logits(branch.tokens)
    found = search(image_context, prompt="Which?", beams=8, max_tokens=3)
    assert [beam.tokens for beam, _ in found] == sorted(
        product(image_context.script, repeat=3), key=log_probability
    )[::-1]
    assert len(search(image_context, prompt="Which?", beams=3, max_tokens=3)) == 3


def test_a_beam_ends_with_its_last_sentence_and_loses_its_markdown():
    image_context = ImageContext(" A **cat** sits. A dog runs. Then")
    ((beam, written),) = search(image_context, length="short", beams=1)
    assert (written.text, image_context.vocabulary.decode(beam.tokens)) == ("A cat sits.", " A **cat** sits.")


def test_the_model_cannot_end_before_the_lengths_minimum():
    assert search(ImageContext(" A cat sits."), beams=1)[0][1].text == "A cat sits. Then more."


def test_no_words_is_an_error():
    image_context = ImageContext("")
    image_context.logits = lambda branch: np.where(np.arange(Vocabulary.size), -np.inf, 0).astype(np.float32)
    with pytest.raises(InputError, match="no words"):
        search(image_context)
