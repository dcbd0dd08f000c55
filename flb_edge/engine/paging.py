"""llama.cpp maps a model with every page resident, and then never reads some of them."""

import ctypes
import mmap
import sys
from contextlib import suppress
from pathlib import Path


def release_mapped_pages(file: Path) -> None:
    """Pages in use come back from the page cache. Rare tokens' embeddings and repacked weights never do."""
    if sys.platform == "linux":
        with suppress(OSError):
            for line in Path("/proc/self/maps").read_bytes().splitlines():
                span, access, *_, path = line.split(maxsplit=5)
                if access == b"r--s" and path == bytes(file.resolve()):  # read-only, so nothing can be lost
                    start, end = (int(address, 16) for address in span.split(b"-"))
                    ctypes.CDLL(None).madvise(
                        ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED
                    )
