"""SmolVLM's encoder and projector in ONNX Runtime, with a scale for each channel of its int8 weights."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from onnxruntime.quantization import quantize_dynamic
from PIL import Image
from transformers import AutoModelForImageTextToText

from benchmarks.common import SCRATCH, published_weights
from flb_edge.engine.threads import usable_cores

FLOAT32, INT8 = SCRATCH / "encoder.onnx", SCRATCH / "encoder-int8.onnx"


class _OneTile(torch.nn.Module):
    """A whole tile needs no mask, nor the model's search for each patch's position."""

    def __init__(self) -> None:
        super().__init__()
        loaded: Any = AutoModelForImageTextToText.from_pretrained(published_weights(), dtype=torch.float32)
        self.vision, self.connector = loaded.model.vision_model, loaded.model.connector

    def forward(self, pixels: torch.Tensor) -> Any:
        patches = self.vision.embeddings.patch_embedding(pixels).flatten(2).transpose(1, 2)
        hidden = patches + self.vision.embeddings.position_embedding.weight
        return self.connector(self.vision.post_layernorm(self.vision.encoder(hidden).last_hidden_state))


class Encoder:
    def __init__(self, path: Path) -> None:
        if not INT8.exists():
            torch.onnx.export(_OneTile().eval(), (torch.zeros(1, 3, 512, 512),), FLOAT32, dynamo=False)
            quantize_dynamic(FLOAT32, INT8, op_types_to_quantize=["MatMul"], per_channel=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = usable_cores()
        self._session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])

    def encode(self, tile: Image.Image) -> NDArray[np.float32]:
        pixels = (np.asarray(tile, np.float32) / 127.5 - 1).transpose(2, 0, 1)[None]
        (embedding,) = self._session.run(None, {self._session.get_inputs()[0].name: pixels})
        return np.asarray(embedding[0])
