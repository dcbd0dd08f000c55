"""The engine's products, norms and attention against NumPy, at random shapes. Any build must pass."""

import gguf
import numpy as np
import pytest

from tests.support.ggml import Graph

SEEDS = range(12)
# On both sides of each width of panel, and of the count at which products are scheduled another way.
TOKENS = (*range(1, 36), 47, 49, 57, 64, 65, 512, 513, 577)
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def normal(random, *shape):
    return random.standard_normal(shape).astype(np.float32)


def assert_close(found, exact, share):
    """Each row, so that one wrong token among many counts."""
    errors, sizes = (np.linalg.norm(rows, axis=-1) for rows in (found - exact, exact))
    assert (errors <= share * sizes + 1e-6).all(), (errors / sizes).max()


def weights_for(graph, values):
    stored = gguf.quantize(values, Q8_0)
    return graph.tensor(stored, Q8_0, values.shape), gguf.dequantize(stored, Q8_0).astype(np.float64)


@pytest.mark.parametrize("count", TOKENS)
def test_a_product_with_its_bias_gelu_and_residual(count):
    random, graph = np.random.default_rng(count), Graph()
    width, height = 32 * random.integers(2, 6), 8 * random.integers(8, 30)
    x, bias, residual = normal(random, count, width), normal(random, height), normal(random, count, height)
    x[random.integers(count)] *= count < 2
    weights, exact = weights_for(graph, normal(random, height, width) / 8)
    node, y = graph.mul_mat(weights, graph.tensor(x)), x @ exact.T
    if random.random() < 0.6:
        node, y = graph.add(node, graph.tensor(bias)), y + bias
    if random.random() < 0.5:
        node, y = graph.gelu(node), y / 2 * (1 + np.tanh(0.7978845608 * (y + 0.044715 * y**3)))
    if random.random() < 0.5:
        node, y = graph.add(node, graph.tensor(residual)), y + residual
    assert_close(graph.compute(node, y.shape, random.integers(1, 4)), y, 0.025)


@pytest.mark.parametrize("count", [1, 3, 7, 16, 40, 600])
def test_the_largest_values_do_not_overflow(count):
    random, graph = np.random.default_rng(count), Graph()
    signs = np.where(random.random((32, 1)) < 0.5, -1, 1) * np.ones((32, 64), np.float32)
    x = signs[random.integers(32, size=count)].astype(np.float32)
    weights, exact = weights_for(graph, signs.astype(np.float32))
    node = graph.mul_mat(weights, graph.tensor(x))
    assert_close(graph.compute(node, (count, 32), 2), x @ exact.T, 0.01)


@pytest.mark.parametrize("count", [1, 5, 40, 600])
@pytest.mark.parametrize("keeps_inputs", [False, True])
def test_a_layer_whose_results_take_the_memory_of_earlier_ones(count, keeps_inputs):
    random, graph = np.random.default_rng(count), Graph(keeps_inputs)
    x, gain = normal(random, count, 128), normal(random, 128)
    (own, a), (gate, b), (up, c) = (weights_for(graph, normal(random, 128, 128) / 11) for _ in range(3))
    node = graph.mul(graph.rms_norm(graph.tensor(x), 1e-5), graph.tensor(gain))
    node = graph.add(node, graph.mul_mat(own, node))
    node = graph.swiglu_split(graph.mul_mat(gate, node), graph.mul_mat(up, node))
    y = x / np.sqrt((x**2).mean(axis=1, keepdims=True) + 1e-5) * gain
    y = y + y @ a.T
    y = y @ b.T / (1 + np.exp(-y @ b.T)) * (y @ c.T)
    assert_close(graph.compute(node, y.shape, 3), y, 0.04)


@pytest.mark.parametrize("seed", SEEDS)
def test_layer_norm(seed):
    random, graph = np.random.default_rng(seed), Graph()
    width = 8 * random.integers(2, 30)
    x, gain, bias = normal(random, 1 + seed, width) + 30, normal(random, width), normal(random, width)
    node = graph.add(graph.mul(graph.norm(graph.tensor(x), 0.1), graph.tensor(gain)), graph.tensor(bias))
    y = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 0.1) * gain + bias
    assert_close(graph.compute(node, y.shape, 2), y, 1e-4)


def check_attention(random, heads, sharing, queries, cells, width, is_masked):
    graph, slices = Graph(), random.integers(1, 3)
    q = normal(random, slices, heads * sharing, queries, width) * random.choice([0.01, 1, 4])
    k, v = (normal(random, slices, heads, cells, width).astype(np.float16) for _ in range(2))
    v[..., 0], v[..., 1] = 3, 0  # the largest sum that a column can have, and the least
    hidden = is_masked & (random.random((slices, 1, queries, cells)) < random.choice([0.3, 0.97]))
    hidden[..., random.integers(cells)] = False
    mask = np.where(hidden, -np.inf, 0).astype(np.float16)
    tensors = [graph.tensor(each) for each in (q.astype(np.float32), k, v)]
    node = graph.flash_attn_ext(*tensors, graph.tensor(mask) if is_masked else None, width**-0.5, 0.0, 0.0)

    k, v = (each.repeat(sharing, axis=1).astype(np.float64) for each in (k, v))
    scores = q @ k.swapaxes(2, 3) / width**0.5 + mask
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    y = (weights / weights.sum(axis=-1, keepdims=True) @ v).swapaxes(1, 2)
    assert_close(graph.compute(node, y.shape, random.integers(1, 4)), y, 0.02)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_encoders_attention(seed):
    random = np.random.default_rng(seed)
    queries, cells = random.integers(64, 200), random.choice([3, 128, 129, 300])
    check_attention(random, 2, 1, queries, cells, (16, 64, 72, 128)[seed % 4], is_masked=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_text_models_attention(seed):
    random = np.random.default_rng(seed)
    queries, cells = random.integers(1, 70), random.choice([5, 100, 256])
    check_attention(random, 2, 1 + seed % 6, queries, cells, random.choice([64, 128]), is_masked=True)
