"""Replaces a file whole, or not at all. Writers in one folder take turns."""

import errno
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

# The same names every time, so that the next writer clears away what a killed one left.
LOCK, _UNFINISHED = ".flb-edge.lock", ".flb-edge.tmp"
_COPYFILE_ACL, _COPYFILE_XATTR = 1, 4
_held: ContextVar[tuple[Path, ...]] = ContextVar("held", default=())


def write_atomically(path: Path, data: bytes) -> None:
    path = path.resolve()  # a link stays a link
    with locked(path.parent), staged(path, data) as unfinished:
        unfinished.replace(path)


def update(path: Path, change: Callable[[bytes | None], bytes | None]) -> bool:
    """Replaces the file by `change` of its content, unless that is None. A missing file's content is None."""
    path = path.resolve()
    with locked(path.parent):
        while (new := change(old := read_if_there(path))) is not None:
            with staged(path, new) as unfinished:
                if read_if_there(path) == old:  # people's editors do not take our lock
                    unfinished.replace(path)
                    return True
    return False


def read_if_there(path: str | Path) -> bytes | None:
    with suppress(FileNotFoundError), open(path, "rb") as file:  # noqa: PTH123
        return file.read()
    return None


def is_read_only(path: Path) -> bool:
    """Root can write to anything, so the mode counts too."""
    with suppress(FileNotFoundError):
        return not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))
    return False


def check_writable(path: Path) -> None:
    if is_read_only(path):
        raise PermissionError(errno.EACCES, "it is read-only", str(path))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    from filelock import FileLock

    folder = folder.resolve()
    if folder in _held.get():
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    # Open to all, since the next run may be another user's.
    with FileLock(folder / LOCK, mode=0o666, poll_interval=0.005):
        token = _held.set((*_held.get(), folder))
        try:
            yield
        finally:
            _held.reset(token)
            with suppress(OSError):  # on Windows, filelock removes it
                (folder / LOCK).unlink()


@contextmanager
def staged(path: Path, data: bytes) -> Iterator[Path]:
    """A file on the disk that is ready to take the place of `path`. The folder must be locked."""
    check_writable(path)
    unfinished = path.with_name(_UNFINISHED)
    unfinished.unlink(missing_ok=True)
    try:
        with unfinished.open("xb") as file:
            if path.exists():
                _copy_attributes(path, unfinished)
            elif sys.platform != "win32" and os.geteuid() == 0:
                with suppress(OSError):  # or the folder's owner could not edit the new file
                    _copy_owner(path.parent, unfinished)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield unfinished
    finally:
        unfinished.unlink(missing_ok=True)


def _copy_attributes(source: Path, copy: Path) -> None:
    _copy_owner(source, copy)
    shutil.copystat(source, copy)  # with extended attributes, but only on Linux
    if sys.platform == "darwin":
        import ctypes

        names = os.fsencode(source), os.fsencode(copy)
        ctypes.CDLL(None).copyfile(*names, None, _COPYFILE_ACL | _COPYFILE_XATTR)


def _copy_owner(source: Path, copy: Path) -> None:
    wanted, actual = ((status.st_uid, status.st_gid) for status in (source.stat(), copy.stat()))
    if sys.platform != "win32" and wanted != actual:
        try:
            os.chown(copy, *wanted, follow_symlinks=False)
        except OSError as error:
            cause = "it would change owner or group; run as its owner"
            raise PermissionError(errno.EPERM, cause, str(source)) from error
