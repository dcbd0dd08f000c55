"""What 4 or 5 bits would cost the default text model: `python -m benchmarks fewer_bits PHOTOS`.

Only the weights are rounded, so a real file would be a little further from F16.
"""

import ctypes
import re
import shutil
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as TensorType
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from benchmarks.common import photos_in, publish, published_processor, published_weights
from benchmarks.rounding import COUNT, FOLDER, Reference
from flb_edge.decoding.text.lengths import PAPER_PROMPT
from flb_edge.engine import compat
from flb_edge.store.catalogue import DEFAULT_MODEL

KINDS = (TensorType.Q8_0, TensorType.Q5_1, TensorType.Q5_0, TensorType.IQ4_NL)
SAMPLES = 6


def importance(photos: list[Path]) -> dict[str, np.ndarray]:
    """The summed squares of each matrix's inputs, while the model describes the photos."""
    model: Any = AutoModelForImageTextToText.from_pretrained(published_weights(), dtype=torch.bfloat16)
    processor = AutoProcessor.from_pretrained(published_processor())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.text_config.num_hidden_layers)
    squares: dict[str, Any] = defaultdict(float)

    def note(name: str, module: object, inputs: tuple[torch.Tensor]) -> None:
        squares[f"{name}.weight"] += inputs[0].float().square().sum((0, 1)).numpy()

    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear) and (
            ours := names.get_name(re.sub(r"text_model\.", "", name))
        ):
            module.register_forward_pre_hook(partial(note, ours))
    message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PAPER_PROMPT}]}
    text = processor.apply_chat_template([message], add_generation_prompt=True)
    for photo in photos:
        inputs = processor(
            text=text, images=[Image.open(photo)], return_tensors="pt", do_image_splitting=False
        )
        model.generate(**inputs, max_new_tokens=60, do_sample=False)
    return dict(squares)


def rounded(exact: Path, kind: TensorType, weights: dict[str, np.ndarray]) -> Path:
    copy, quantize = (
        shutil.copy(exact, FOLDER / "rounded.gguf"),
        compat.library("ggml-base").ggml_quantize_chunk,
    )
    for tensor in gguf.GGUFReader(copy, "r+").tensors:
        if tensor.name in weights:
            values = tensor.data.astype(np.float32)
            stored = np.empty(gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
            sizes = map(ctypes.c_int64, (0, *values.shape))
            quantize(kind.value, values.ctypes, stored.ctypes, *sizes, weights[tensor.name].ctypes)
            tensor.data[:] = gguf.dequantize(stored, kind)
    return Path(copy)


def main(folder: str) -> None:
    photos = photos_in(folder, COUNT + SAMPLES)
    weights, exact = importance(photos[COUNT:]), Reference(DEFAULT_MODEL, photos[:COUNT])
    figures = {kind.name: exact.errors(rounded(exact.text, kind, weights), exact.projector) for kind in KINDS}
    publish("fewer_bits", {"matrices": len(weights)} | figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
