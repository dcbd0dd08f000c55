import math

import numpy as np
import pytest

from flb_edge.decoding.rules.contrast import contrast, diffuse, m3id

SEEING = np.log(np.array([0.25, 0.25, 0.24, 0.25, 0.01], np.float32))
BLIND = np.log(np.array([0.5, 0.125, 0.24, 0.134, 0.001], np.float32))


def test_contrast_doubles_what_the_picture_adds():
    logits, handicapped = np.array([[3, 2, 1, 0], [4, 0, 1, -9]], np.float32)
    assert contrast(logits, handicapped, alpha=1, beta=0.1).tolist() == [2, 4, 1, -math.inf]
    assert contrast(logits, handicapped, alpha=0.5, beta=0).tolist() == [2.5, 3, 1, 4.5]


def test_m3id_grows_with_the_step():
    assert np.exp(m3id(SEEING + 7, BLIND, 0, 0.3, 25, 0.1)) == pytest.approx(
        [0.25, 0.25, 0.24, 0.25, 0], abs=1e-6
    )
    weight = math.e - 1  # at step 50
    expected = [0.25 * 0.5**weight, 0.25 * 2**weight, 0.24]
    assert np.exp(m3id(SEEING, BLIND - 3, 50, 0.3, 25, 0.1))[:3] == pytest.approx(expected, rel=1e-4)


def test_m3id_is_capped_and_gated():
    assert np.exp(m3id(SEEING, BLIND, 500, 0.3, 2, 0))[:2] == pytest.approx([0.0625, 1], rel=1e-4)
    assert m3id(SEEING, BLIND, 500, 0.2, 2, 0) == pytest.approx(SEEING, abs=1e-5)


@pytest.mark.parametrize(("step", "signal", "noise"), [(500, 0.8630, 0.5052), (999, 0.2850, 0.9585)])
def test_the_noise_follows_vcds_schedule(step, signal, noise):
    ones, zeros = (diffuse(np.full(200_000, x, np.float32), step, np.random.default_rng(0)) for x in (1, 0))
    assert (ones - zeros).mean() == pytest.approx(signal, abs=1e-4)
    assert zeros.std() == pytest.approx(noise, abs=0.003)
