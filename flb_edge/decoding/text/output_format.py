"""What a program, rather than a person, may require of a reply."""

from dataclasses import dataclass

from flb_edge.errors import UsageError


@dataclass(frozen=True)
class OutputFormat:
    schema: str | None = None  # a JSON schema, as JSON
    stop: tuple[str, ...] = ()  # the reply ends before the first of these

    def __post_init__(self) -> None:
        if len(self.stop) > 16 or not all(
            isinstance(stop, str) and 0 < len(stop) <= 100 for stop in self.stop
        ):
            raise UsageError("stop takes up to 16 texts of 1 to 100 characters")


PROSE = OutputFormat()
