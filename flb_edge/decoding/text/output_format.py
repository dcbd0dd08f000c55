"""What a program, rather than a person, may require of a reply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from flb_edge.decoding.interface import Logits, Sampling
from flb_edge.errors import UsageError


@dataclass(frozen=True)
class Verbatim:
    """An app's own way of drawing tokens. The text is then neither checked nor trimmed."""

    sampling: Sampling
    max_tokens: int
    # (the tokens written so far, the logits) -> the logits that the boost and its cut-off start from
    process: Callable[[Sequence[int], Logits], Logits] = lambda tokens, logits: logits


@dataclass(frozen=True)
class OutputFormat:
    schema: str | None = None  # a JSON schema, as JSON
    stop: tuple[str, ...] = ()  # the reply ends before the first of these
    verbatim: Verbatim | None = None

    def __post_init__(self) -> None:
        if len(self.stop) > 16 or not all(
            isinstance(stop, str) and 0 < len(stop) <= 100 for stop in self.stop
        ):
            raise UsageError("stop takes up to 16 texts of 1 to 100 characters")


PROSE = OutputFormat()
