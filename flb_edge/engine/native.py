"""Living with a C library: its log, its error codes, and callbacks that swallow exceptions."""

import ctypes
import logging
import os
import re
import signal
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

import llama_cpp
from llama_cpp import mtmd_cpp

from flb_edge.engine import compat
from flb_edge.errors import EngineError

_GGML_ERROR = 4
_log = logging.getLogger("flb_edge.llama")
_errors: deque[str] = deque(maxlen=8)


@dataclass(frozen=True)
class Call:
    action: str

    @property
    def is_loading(self) -> bool:
        return self.action.startswith("load ")


call_in_hand: Call | None = None  # for a watchdog, in a process where one thread uses the engine


@llama_cpp.llama_log_callback  # type: ignore[untyped-decorator]
def _on_log(level: int, text: bytes, user_data: ctypes.c_void_p) -> None:
    line = " ".join(text.decode(errors="replace").split())
    if level == _GGML_ERROR and line:
        _errors.append(line)
    _log.debug("%s", line)


def capture_model_log() -> None:
    """Process-wide. The stock callback prints warnings and hides errors."""
    llama_cpp.llama_log_set(_on_log, ctypes.c_void_p())


def capture_projector_log() -> None:
    """Process-wide. Left alone, mtmd prints every prompt to stderr."""
    mtmd_cpp.mtmd_helper_log_set(_on_log, ctypes.c_void_p())


@ctypes.CFUNCTYPE(None, ctypes.c_char_p)  # type: ignore[untyped-decorator]
def _on_abort(message: bytes) -> None:
    own = re.sub(r"^.*?:\d+: ", "", message.decode(errors="replace"))  # less the place in the source
    os.write(2, (f"\n{own}: {_errors[0]}\n" if _errors else f"\n{own}\n").encode())


def report_aborts() -> None:
    """Process-wide. An abort's own message is often a bare "CUDA error", and the cause is in the log."""
    compat.library("ggml-base").ggml_set_abort_callback(_on_abort)


class HeldError:
    """An exception raised inside a callback, kept until Python is in charge again."""

    def __init__(self) -> None:
        self._error: BaseException | None = None

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._error = self._error or error

    @contextmanager
    def around_native_code(self) -> Iterator[None]:
        """Hold Ctrl-C too, which may land in a callback outside any `try` of ours."""
        previous = signal.getsignal(signal.SIGINT)
        can_hold = callable(previous) and threading.current_thread() is threading.main_thread()

        def hold(number: int, frame: FrameType | None) -> None:
            assert callable(previous)
            with self.catching():
                previous(number, frame)

        if can_hold:
            signal.signal(signal.SIGINT, hold)
        try:
            yield
        finally:
            if can_hold:
                signal.signal(signal.SIGINT, previous)
            error, self._error = self._error, None
            if error is not None:
                raise error


@contextmanager
def attempt(action: str) -> Iterator[None]:
    """Turn the bindings' bare failures into an EngineError with the cause that llama.cpp logged."""
    global call_in_hand
    _errors.clear()
    with HeldError().around_native_code():
        call_in_hand = Call(action)
        try:
            yield
        except (RuntimeError, ValueError, OSError) as error:
            raise EngineError(f"cannot {action}: {_errors[0] if _errors else error}") from error
        finally:
            call_in_hand = None


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"llama.cpp returned {status}")
