"""Which multiplying instructions ran, from QEMU's log of the code that it translates as it meets it."""

import re
from collections.abc import Mapping

# An instruction's mask and pattern. The last kind is what ggml falls back on.
_KINDS = {
    "sdot": ((0xBFE0FC00, 0x0E809400), (0xBFC0F400, 0x0F80E000)),
    "smmla": ((0xFFE0FC00, 0x4E80A400),),
    "smull or smlal": ((0xBFE0FC00, 0x0E20C000), (0xBFE0FC00, 0x0E208000)),
}


def instructions(log: bytes, spans: Mapping[str, list[int]]) -> dict[str, dict[str, int]]:
    """For each phase, how many places in the code it was the first to reach. `spans` are offsets in `log`."""
    return {phase: _count(log[start:end]) for phase, (start, end) in spans.items()}


def _count(log: bytes) -> dict[str, int]:
    words = [int(word, 16) for _, word in set(re.findall(rb"(?m)^0x(\w+):  (\w{8}) ", log))]
    return {
        kind: sum(word & mask == pattern for word in words for mask, pattern in forms)
        for kind, forms in _KINDS.items()
    }
