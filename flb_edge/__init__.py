"""Offline image captions, checked against the picture."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flb_edge.captioner import Captioner
    from flb_edge.conversation import Conversation
    from flb_edge.decoding.rules.boost import FirstLogitBoost
    from flb_edge.engine.handler import FLBChatHandler
    from flb_edge.errors import Cancelled, FLBError, InputError, UsageError
    from flb_edge.media.images import load_image
    from flb_edge.results import Caption, Reply

__all__ = [
    "Cancelled",
    "Caption",
    "Captioner",
    "Conversation",
    "FLBChatHandler",
    "FLBError",
    "FirstLogitBoost",
    "InputError",
    "Reply",
    "UsageError",
    "load_image",
]

# Imported on first use, so that `import flb_edge` and `--help` load no native library.
_HOMES = {
    "Cancelled": "errors",
    "Caption": "results",
    "Captioner": "captioner",
    "Conversation": "conversation",
    "FLBChatHandler": "engine.handler",
    "FLBError": "errors",
    "FirstLogitBoost": "decoding.rules.boost",
    "InputError": "errors",
    "Reply": "results",
    "UsageError": "errors",
    "load_image": "media.images",
}

if not TYPE_CHECKING:  # a visible __getattr__ would let users' type checkers accept any name

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'flb_edge' has no attribute {name!r}")
        return getattr(import_module(f"flb_edge.{_HOMES[name]}"), name)
