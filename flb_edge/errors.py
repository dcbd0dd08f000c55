"""Every failure that a user can act on is an FLBError whose message is one line."""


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
