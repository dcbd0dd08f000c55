import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from flb_edge import FirstLogitBoost, FLBError
from flb_edge.decoding.rules.boost import boost_weight, plausible

HALVING = math.log(2)
logit_vectors = arrays(np.float32, 8, elements=st.floats(-30, 30, width=32))


def vector(*values):
    return np.array(values, np.float32)


def test_the_three_schedules():
    assert [boost_weight(t, 0.4, HALVING) for t in range(3)] == pytest.approx([0, 0.2, 0.3])
    assert [boost_weight(t, 0.4, HALVING, "decreasing") for t in range(3)] == pytest.approx([0.4, 0.2, 0.1])
    assert [boost_weight(t, 0.4, HALVING, "constant") for t in range(3)] == pytest.approx([0.4] * 3)


def test_hand_worked_steps():
    boost = FirstLogitBoost(gamma=1, lam=HALVING, beta=0.1)  # the cut-off is 2.30 under the best
    assert boost([7], vector(4, 2, 0, 8)).tolist() == [-math.inf, -math.inf, -math.inf, 8]
    assert boost([7, 3], vector(1, 3, 2, 0)).tolist() == [3, 4, 2, -math.inf]
    assert boost([7, 3, 1], vector(1, 1, 1, 1)).tolist() == [4, 2.5, 1, 7]


def test_the_defaults_are_the_papers():
    boost = FirstLogitBoost()
    boost([0], vector(10, 10))
    assert boost([0, 0], vector(0, -2.4)).tolist() == pytest.approx([3 * (1 - math.exp(-0.05)), -math.inf])


def test_the_first_logits_are_copied_out_of_the_engines_buffer():
    boost, buffer = FirstLogitBoost(1, 100, 0), vector(1, 2)
    boost([0], buffer)
    buffer[:] = 0
    assert boost([0, 1], buffer).tolist() == [1, 2]


@pytest.mark.parametrize("next_prompt", [[5, 6], [5], [9, 9, 9, 9]])
def test_a_new_prompt_forgets_the_last_images_logits(next_prompt):
    boost = FirstLogitBoost(1, 100, 0)
    boost([5, 6], vector(9, 0))
    boost([5, 6, 7], vector(0, 0))
    boost(next_prompt, vector(0, 3))
    assert boost([*next_prompt, 1], vector(0, 0)).tolist() == [0, 3]


def test_a_token_banned_at_the_first_step_gives_no_nan():
    boost = FirstLogitBoost()
    assert not np.isnan(boost([0], vector(1, -math.inf))).any()
    assert np.isfinite(boost([0, 0], vector(1, 1))).all()


@given(logit_vectors, logit_vectors, st.integers(0, 500), st.floats(0, 1))
def test_exactly_the_plausible_tokens_survive(first, logits, step, beta):
    boosted = FirstLogitBoost(beta=beta).apply(logits, first, step)
    assert np.array_equal(np.isfinite(boosted), plausible(logits, beta))
    assert np.isfinite(boosted[logits.argmax()])


@given(logit_vectors, logit_vectors)
def test_keeping_the_order_leaves_every_token_legal_and_the_same_winner(first, logits):
    strict, lenient = (FirstLogitBoost(keep_order=keep).apply(logits, first, 40) for keep in (False, True))
    assert np.isfinite(lenient).all() and lenient.argmax() == strict.argmax()


@pytest.mark.parametrize(
    "bad", [{"gamma": -1}, {"gamma": math.nan}, {"lam": math.inf}, {"beta": 1.5}, {"schedule": "x"}]
)
def test_bad_settings_are_refused(bad):
    with pytest.raises(FLBError, match="must be"):
        FirstLogitBoost(**bad)
