"""The paper's rivals. Each sets the model's logits against those of a second, handicapped sequence."""

import math

import numpy as np
from numpy.typing import NDArray

from flb_edge.decoding.interface import Logits
from flb_edge.decoding.rules.boost import cut_off

M3ID_RATE = 0.02


def log_softmax(logits: Logits) -> Logits:
    shifted: Logits = logits - logits.max()
    return shifted - np.float32(math.log(np.exp(shifted).sum()))


def contrast(logits: Logits, handicapped: Logits, alpha: float, beta: float) -> Logits:
    """VCD and ICD: (1 + alpha) l - alpha l', among the plausible tokens."""
    return cut_off(logits + np.float32(alpha) * (logits - handicapped), logits, beta)


def m3id(logits: Logits, blind: Logits, step: int, gate: float, cap: float, beta: float) -> Logits:
    """Amplify what the image adds, more with every step, unless the model is already sure of a token."""
    seeing = log_softmax(logits)
    weight = min(math.expm1(M3ID_RATE * step), cap) if math.exp(seeing.max()) < gate else 0.0
    return cut_off(seeing + np.float32(weight) * (seeing - log_softmax(blind)), logits, beta)


def diffuse(pixels: NDArray[np.float32], step: int, random: "np.random.Generator") -> NDArray[np.float32]:
    """VCD's noise: normalised `pixels` after `step` of 1000 steps of forward diffusion."""
    rates = (0.005 - 1e-5) / (1 + np.exp(-np.linspace(-6, 6, 1000))) + 1e-5
    kept = float(np.prod(1 - rates[: step + 1]))
    noise = random.standard_normal(pixels.shape, dtype=np.float32)
    return np.float32(math.sqrt(kept)) * pixels + np.float32(math.sqrt(1 - kept)) * noise
