"""A GGUF text model in PyTorch, for the one thing that llama.cpp cannot give: a gradient."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import psutil
import torch
from torch import Tensor
from torch.nn import functional

from flb_edge.errors import FLBError, UsageError

_MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
_NORMS = ("attn_norm", "ffn_norm")
_EMBEDDINGS, _OUTPUT, _OUTPUT_NORM = "token_embd.weight", "output.weight", "output_norm.weight"


class TorchModel:
    """It has the file's own quantized weights, so it is the model that wrote the beams."""

    def __init__(self, path: Path) -> None:
        reader = gguf.GGUFReader(path)
        architecture = reader.fields["general.architecture"].contents()
        if architecture != "llama":
            raise _unsupported(f"this one is {architecture}")
        settings = {
            name.removeprefix("llama."): field.contents()
            for name, field in reader.fields.items()
            if name.startswith("llama.")
        }
        tensors = {tensor.name: tensor for tensor in reader.tensors}
        self._layers = [f"blk.{layer}" for layer in range(settings["block_count"])]
        self.norm_names = [f"{layer}.{norm}.weight" for layer in self._layers for norm in _NORMS]
        self.norm_names.append(_OUTPUT_NORM)
        self._embeddings = tensors[_EMBEDDINGS]
        tensors.setdefault(_OUTPUT, self._embeddings)  # the two may be tied
        names = [_OUTPUT, *(f"{layer}.{kind}.weight" for layer in self._layers for kind in _MATRICES)]
        if odd := sorted(
            tensors.keys() ^ {_EMBEDDINGS, *self.norm_names, *names}, key=lambda name: name not in tensors
        ):
            raise _unsupported(f"this one {'also has' if odd[0] in tensors else 'lacks'} {odd[0]}")
        matrices = {name: tensors[name] for name in names}
        self._head_width = int(matrices["blk.0.attn_q.weight"].shape[1]) // settings["attention.head_count"]
        self._epsilon = settings["attention.layer_norm_rms_epsilon"]
        self._frequencies = _frequencies(settings, self._head_width)
        needed = sum(4 * each.n_elements for each in matrices.values())
        free = psutil.virtual_memory().available
        if needed > free:
            raise FLBError(
                f"adapt needs {needed / 1e9:.1f} GB for this model, and {free / 1e9:.1f} GB is free"
            )
        self._matrices = {name: _values(tensor) for name, tensor in matrices.items()}

    def embed(self, tokens: Sequence[int]) -> Tensor:
        return _values(self._embeddings, list(tokens))

    def log_probabilities(
        self, prompt: Tensor, answers: Sequence[Sequence[int]], norm_weights: Mapping[str, Tensor]
    ) -> Tensor:
        """Of each answer after the embedded prompt. They run as a tree, which shares common starts."""
        starts = dict.fromkeys(tuple(answer[:end]) for answer in answers for end in range(len(answer)))
        row_after = {start: row for row, start in enumerate(starts)}  # row 0 is the prompt's last
        offset = len(prompt) - 1
        sees = torch.ones(2 * [offset + len(starts)], dtype=torch.bool).tril()
        for start, row in list(row_after.items())[1:]:
            sees[offset + row] = sees[offset + row_after[start[:-1]]]
            sees[offset + row, offset + row] = True
        last_tokens = [start[-1] for start in starts if start]
        inputs = torch.cat([prompt, self.embed(last_tokens)]) if last_tokens else prompt
        hidden = self._normed(self._run(inputs, sees, norm_weights)[offset:], norm_weights[_OUTPUT_NORM])
        chances = functional.linear(hidden, self._matrices[_OUTPUT]).log_softmax(dim=-1)
        rows = [row_after[tuple(answer[:end])] for answer in answers for end in range(len(answer))]
        chosen = chances[rows, [token for answer in answers for token in answer]]
        return torch.stack([part.sum() for part in chosen.split([len(answer) for answer in answers])])

    def _run(self, hidden: Tensor, sees: Tensor, norm_weights: Mapping[str, Tensor]) -> Tensor:
        angles = (sees.sum(dim=1, keepdim=True) - 1) * self._frequencies  # a position is a count of ancestors
        turns = torch.polar(torch.ones_like(angles), angles)
        for layer in self._layers:
            normed = self._normed(hidden, norm_weights[f"{layer}.attn_norm.weight"])
            hidden = hidden + self._attend(layer, normed, turns, sees)
            normed = self._normed(hidden, norm_weights[f"{layer}.ffn_norm.weight"])
            gate, up = (self._project(layer, kind, normed) for kind in ("ffn_gate", "ffn_up"))
            hidden = hidden + self._project(layer, "ffn_down", functional.silu(gate) * up)
        return hidden

    def _attend(self, layer: str, hidden: Tensor, turns: Tensor, sees: Tensor) -> Tensor:
        query, key, value = (
            self._project(layer, kind, hidden).view(1, len(hidden), -1, self._head_width).transpose(1, 2)
            for kind in ("attn_q", "attn_k", "attn_v")
        )
        mixed = functional.scaled_dot_product_attention(
            _rotated(query, turns), _rotated(key, turns), value, sees, enable_gqa=True
        )
        return self._project(layer, "attn_output", mixed[0].transpose(0, 1).flatten(1))

    def _project(self, layer: str, kind: str, hidden: Tensor) -> Tensor:
        return functional.linear(hidden, self._matrices[f"{layer}.{kind}.weight"])

    def _normed(self, hidden: Tensor, gain: Tensor) -> Tensor:
        return functional.rms_norm(hidden, gain.shape, gain, self._epsilon)


def _rotated(heads: Tensor, turns: Tensor) -> Tensor:
    """llama.cpp rotates neighbours against each other, which is a complex product."""
    return torch.view_as_real(torch.view_as_complex(heads.unflatten(-1, (-1, 2))) * turns).flatten(-2)


def _frequencies(settings: Mapping[str, Any], head_width: int) -> Tensor:
    is_scaled = settings.get("rope.scaling.factor", settings.get("rope.scale_linear", 1)) not in (0, 1)
    if is_scaled or settings.get("rope.dimension_count", head_width) != head_width:
        raise _unsupported("this one has scaled or partial rotary positions")
    base: float = settings.get("rope.freq_base", 10_000.0)
    return base ** -(torch.arange(0, head_width, 2) / head_width)


def _values(tensor: gguf.ReaderTensor, rows: list[int] | slice = slice(None)) -> Tensor:
    return torch.from_numpy(np.array(gguf.dequantize(tensor.data[rows], tensor.tensor_type)))


def _unsupported(reason: str) -> UsageError:
    return UsageError(f"adapt needs a plain Llama text model, such as SmolVLM's; {reason}")
