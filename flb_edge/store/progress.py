"""How long-running work reports to its caller."""

from collections.abc import Callable

# (what is being done, bytes done, bytes in all)
Progress = Callable[[str, int, int], None]


def no_progress(stage: str, done: int, total: int) -> None:
    """For callers that do not ask."""
