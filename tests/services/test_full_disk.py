"""A file that finds no room is not left behind to take up the last of it."""

import contextlib
import errno
import resource

import pytest

from lull_events.files import write_private


@contextlib.contextmanager
def no_room():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, before[1]))
    try:
        with pytest.raises(OSError, match=f"Errno {errno.EFBIG}"):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_snapshot(server, tmp_path):
    with no_room():
        server.snapshots.save(server.state, server.connection)
    assert list((tmp_path / "snapshots").iterdir()) == []


def test_a_private_file_such_as_a_segment(tmp_path):
    write_private(tmp_path / "file", b"old")
    with no_room():
        write_private(tmp_path / "file", b"new" * 10)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
