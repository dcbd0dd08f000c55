"""llama.cpp's image code does not check all its allocations, and crashes when one fails."""

import mmap

from flb_edge.errors import EngineError

_BYTES = 96 * 2**20  # SmolVLM's encoder takes under 60 MiB on its first pass


def require_headroom() -> None:
    """Under a limit such as `ulimit -v`. The pages are never touched, so asking costs nothing."""
    try:
        mmap.mmap(-1, _BYTES).close()
    except OSError as error:
        raise EngineError("not enough memory to encode the image; is `ulimit -v` too low?") from error
