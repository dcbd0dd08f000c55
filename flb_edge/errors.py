"""Every failure that a user can act on is an FLBError whose message is one line."""

from collections.abc import Collection


class FLBError(Exception):
    """Something went wrong, and the message names the cause."""


class UsageError(FLBError, ValueError):
    """A setting is unknown or out of range."""


class InputError(FLBError):
    """One image or message is bad. Others may still work."""


class EngineError(FLBError):
    """llama.cpp failed. On a GPU, the CPU is worth a try."""


class Cancelled(FLBError):
    """`Captioner.cancel` stopped the work."""


def check_range(name: str, value: float, low: float, high: float) -> None:
    if not isinstance(value, int | float) or not low <= value <= high:  # NaN fails too
        raise UsageError(f"{name} must be a number from {low} to {high}, not {value!r}")


def check_count(name: str, value: int, low: int, high: int) -> None:
    if not isinstance(value, int) or not low <= value <= high:
        raise UsageError(f"{name} must be a whole number from {low} to {high}, not {value!r}")


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
