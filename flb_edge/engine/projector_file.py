"""A projector's settings, through ggml's own reader. The gguf package would add a tenth of a second."""

import ctypes
from ctypes import CFUNCTYPE, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from flb_edge.engine import compat, native
from flb_edge.errors import FLBError
from flb_edge.store.gguf_files import check_is_gguf

_STRING, _ARRAY = 8, 9  # in gguf_type, whose other members are these numbers
_NUMBERS = dict(enumerate(("u1", "i1", "u2", "i2", "u4", "i4", "f4", "?", "", "", "u8", "i8", "f8")))


class _Params(ctypes.Structure):
    _fields_ = (("no_alloc", c_bool), ("tensors", c_void_p))


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return CFUNCTYPE(result, *arguments)((f"gguf_{name}", compat.library("ggml-base")))


def _get(file: int, name: str, result: Any, *index: int) -> Any:
    return _function(f"get_{name}", result, c_void_p, *[c_int64] * len(index))(file, *index)


def read_projector(path: Path) -> dict[str, Any]:
    """llama.cpp would load one that is cut off in its last tensor without a word."""
    check_is_gguf(path)
    native.capture_model_log()
    damaged = FLBError(f"{path} is cut off or damaged; download or copy it again")
    file = _function("init_from_file", c_void_p, c_char_p, _Params)(bytes(path), _Params(no_alloc=True))
    if not file:
        raise damaged
    try:
        if _length(file) > path.stat().st_size:
            raise damaged
        keys = range(_get(file, "n_kv", c_int64))
        settings = {
            _get(file, "key", c_char_p, key).decode(errors="replace"): _value(file, key) for key in keys
        }
    finally:
        _function("free", None, c_void_p)(file)
    if not settings.get("clip.has_vision_encoder"):
        raise FLBError(f"{path} is not a vision projector (an mmproj file)")
    return settings


def _length(file: int) -> int:
    """ggml has checked that the tensors lie in order."""
    last = _get(file, "n_tensors", c_int64) - 1
    parts = [_get(file, name, c_size_t, last) for name in ("tensor_offset", "tensor_size") if last >= 0]
    return int(_get(file, "data_offset", c_size_t) + sum(parts))


def _value(file: int, key: int) -> Any:
    """None for a list of strings."""
    kind = _get(file, "kv_type", c_int, key)
    if kind == _STRING:
        return _get(file, "val_str", c_char_p, key).decode(errors="replace")
    if kind != _ARRAY:
        return _numbers(_get(file, "val_data", c_void_p, key), kind, 1)[0]
    if (kind := _get(file, "arr_type", c_int, key)) == _STRING:
        return None
    return _numbers(_get(file, "arr_data", c_void_p, key), kind, _get(file, "arr_n", c_size_t, key))


def _numbers(address: int, kind: int, count: int) -> Any:
    number = np.dtype(_NUMBERS[kind])
    return np.frombuffer(ctypes.string_at(address, count * number.itemsize), number).tolist()
