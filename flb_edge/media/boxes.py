"""The boxes that HEIC and JPEG XL files are made of."""

from collections.abc import Iterator


def boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """The type and content of each."""
    while len(data) >= 8:
        size, start = int.from_bytes(data[:4], "big") or len(data), 8
        if size == 1:
            size, start = int.from_bytes(data[8:16], "big"), 16
        yield bytes(data[4:8]), data[start:size]
        data = data[max(size, start) :]
