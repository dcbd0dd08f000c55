"""What the installed llama-cpp-python was built for, found without loading it."""

import os
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

_GPU_BACKENDS = ("cuda", "metal", "vulkan", "hip", "sycl")


def describe() -> str:
    try:
        installed = version("llama-cpp-python")
    except PackageNotFoundError:
        return "missing"
    return f"{'tuned' if '+tuned' in installed else 'stock'}, llama-cpp-python {installed}"


def gpu_backends() -> list[str]:
    spec = find_spec("llama_cpp")
    installed = Path(spec.origin).parent / "lib" if spec and spec.origin else Path()
    folder = Path(os.environ.get("LLAMA_CPP_LIB_PATH", installed))
    return [name for name in _GPU_BACKENDS if any(folder.glob(f"*ggml-{name}*"))]
