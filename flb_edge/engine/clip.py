"""Two corrections, so that mtmd runs LLaVA's CLIP encoder as it was trained. They work in any build."""

import ctypes
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import llama_cpp
import numpy as np
from llama_cpp import mtmd_cpp

from flb_edge.engine import compat

if TYPE_CHECKING:
    from gguf import GGUFReader

DESCRIPTION = "image encoder for LLaVA"  # how llama.cpp's LLaVA converter marks its files
_FEATURE_LAYER = "clip.vision.feature_layer"

_base = compat.library("ggml-base")
_operation = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p)(("ggml_op_desc", _base))
_count = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(("ggml_nelements", _base))
_Transfer = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
_read, _write = (_Transfer((f"ggml_backend_tensor_{verb}", _base)) for verb in ("get", "set"))


@contextmanager
def corrected(path: Path, params: mtmd_cpp.mtmd_context_params) -> Iterator[Path]:
    """Sets up `params` for a projector that has this DESCRIPTION, and gives the file to load."""
    from gguf import GGUFReader  # slow to import, and no other family needs it

    reader = GGUFReader(path)
    layers = reader.fields[_FEATURE_LAYER].contents() if _FEATURE_LAYER in reader.fields else []
    has_class_token = any(tensor.name == "v.class_embd" for tensor in reader.tensors)
    if has_class_token and len(layers) <= 1:  # joining several layers would be a second CONCAT
        params.cb_eval = _put_class_token_first
        params.cb_eval_user_data = reader.fields["clip.vision.embedding_length"].contents()
    if layers or not has_class_token:
        yield path
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield _with_every_layer(reader, Path(folder) / path.name)


def _with_every_layer(reader: "GGUFReader", path: Path) -> Path:
    """The converter has dropped CLIP's last layer, and mtmd drops one more unless the file says otherwise."""
    from gguf import GGUFWriter

    with closing(GGUFWriter(path, "clip")) as writer:
        for key, field in reader.fields.items():
            if key.startswith("clip."):
                writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
        writer.add_array(_FEATURE_LAYER, [reader.fields["clip.vision.block_count"].contents()])
        for tensor in reader.tensors:
            writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    return path


@llama_cpp.ggml_backend_sched_eval_callback  # type: ignore[untyped-decorator]
def _put_class_token_first(node: int, is_asking: bool, width: int) -> bool:
    """mtmd appends it but reads it as the first, which moves every patch back by one place.

    ggml asks about each node of the graph, and calls again with those that are wanted, once computed.
    """
    if is_asking:
        return bool(_operation(node) == b"CONCAT")
    rows = np.empty((_count(node) // width, width), np.float32)
    _read(node, rows.ctypes.data, 0, rows.nbytes)
    rows = np.roll(rows, 1, axis=0)
    _write(node, rows.ctypes.data, 0, rows.nbytes)
    return True
