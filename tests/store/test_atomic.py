import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from flb_edge.store.atomic import update, write_atomically

as_root = pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs root on Linux")


@contextmanager
def as_user(uid):
    os.setresuid(uid, uid, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)


def test_writers_at_once_lose_no_change_and_leave_nothing_behind(tmp_path):
    def count(number):
        write_atomically(tmp_path / "whole", bytes([number]) * 5000)
        update(tmp_path / "count", lambda old: (old or b"") + b"x")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(100)))
    assert (tmp_path / "count").read_bytes() == b"x" * 100 and len(
        set((tmp_path / "whole").read_bytes())
    ) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["count", "whole"]


def test_an_edit_that_is_saved_while_ours_goes_to_the_disk_stays(tmp_path, monkeypatch):
    (file := tmp_path / "a").write_bytes(b"old")
    edits = [b"edited"]
    monkeypatch.setattr(os, "fsync", lambda _: edits and file.write_bytes(edits.pop()))
    assert update(file, lambda old: old + b", ours") and file.read_bytes() == b"edited, ours"


def test_a_read_only_file_is_not_replaced(tmp_path):
    (file := tmp_path / "a").write_bytes(b"old")
    file.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        write_atomically(file, b"new")
    assert file.read_bytes() == b"old"


@as_root
def test_owner_group_mode_and_extended_attributes_stay(tmp_path):
    (file := tmp_path / "a").write_bytes(b"old")
    os.chown(file, 1000, 1001)
    file.chmod(0o640)
    os.utime(file, (0, 0))
    os.setxattr(file, "user.xdg.tags", b"family")
    write_atomically(file, b"new")
    status = file.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (1000, 1001, 0o640)
    assert os.getxattr(file, "user.xdg.tags") == b"family" and status.st_mtime > 0


@as_root
def test_what_root_creates_belongs_to_the_folders_owner(tmp_path):
    os.chown(tmp_path, 1000, 1001)
    write_atomically(file := tmp_path / "a", b"new")
    assert (file.stat().st_uid, file.stat().st_gid) == (1000, 1001)


@as_root
def test_a_user_does_not_take_over_anothers_file():
    with tempfile.TemporaryDirectory() as folder:  # pytest's are closed to other users
        Path(folder).chmod(0o777)
        write_atomically(file := Path(folder, "a"), b"old")
        file.chmod(0o666)
        with as_user(1000), pytest.raises(PermissionError, match="owner"):
            write_atomically(file, b"new")
        assert (file.read_bytes(), list(file.parent.iterdir())) == (b"old", [file])
