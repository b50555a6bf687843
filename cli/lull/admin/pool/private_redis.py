"""Runs a temporary Redis on a stopped pool's files. It listens only on a socket in that folder."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lull.admin.pool import redis_files
from lull.admin.pool.layout import SERVER, Folders, PoolLayout
from lull_events.model.access import Token
from lull_events.store.connection import Connection, PoolDown
from lull_formats.errors import LullError
from lull_workers.system.linux import syscalls

_SOCKET = "private.socket"
_TIMEOUT_S = 120


class UnixConnection(Connection):
    def __init__(self, token: Token, path: str, timeout_s: float = _TIMEOUT_S) -> None:
        super().__init__(Token(token.pool, path, 0, token.principal, token.secret), timeout_s)
        self._path = path

    def _open(self) -> socket.socket:
        if sys.platform != "linux":
            raise OSError("only Linux has a server")
        unix_socket = socket.socket(socket.AF_UNIX)
        unix_socket.settimeout(self._timeout_s)
        try:
            unix_socket.connect(self._path)
        except OSError:
            unix_socket.close()
            raise
        return unix_socket

    def _down(self, error: Exception) -> PoolDown:
        return PoolDown(f"the Redis of pool '{self.token.pool}' does not answer ({error}).")


@contextmanager
def started(layout: PoolLayout, folder: Path) -> Iterator[Connection]:
    folder.mkdir(mode=0o700, exist_ok=True)
    redis_files.repair(folder)
    own = ("port 0", f"unixsocket {_SOCKET}", "unixsocketperm 600")
    users = (redis_files.default_user(), redis_files.server_user(layout))
    with ExitStack() as stack:
        settings, output = (stack.enter_context(tempfile.TemporaryFile("w+")) for _ in "ab")
        print(redis_files.shipped_settings(), *own, *users, sep="\n", file=settings)
        settings.seek(0)
        child = subprocess.Popen(
            [layout.redis_program, "-"],
            cwd=folder,
            stdin=settings,
            stdout=output,
            stderr=output,
            preexec_fn=syscalls.die_with_parent,
        )
        stack.callback(child.wait)
        stack.callback(child.terminate)
        # A socket's path may have only 107 bytes, which the folder's own could exceed.
        stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        path = f"/proc/self/fd/{descriptor}/{_SOCKET}"
        redis = stack.enter_context(UnixConnection(layout.token(SERVER), path))
        while not _answers(redis):
            if child.poll() is not None:
                output.seek(0)
                last = "".join(output.read().splitlines()[-1:])
                raise LullError(f"Redis cannot start on the files of pool '{layout.name}': {last}")
            time.sleep(0.02)
        yield redis


def _answers(redis: Connection) -> bool:
    try:
        return bool(redis.call("PING"))
    except PoolDown:
        return False


@contextmanager
def on_copy(layout: PoolLayout, folders: Folders, scratch: Path) -> Iterator[Connection]:
    """Runs Redis on a copy of a stopped pool's files, since it would truncate damaged ones."""
    with tempfile.TemporaryDirectory(dir=scratch, prefix="backup-") as copy:
        try:
            shutil.copytree(folders.redis / "appendonlydir", Path(copy, "appendonlydir"))
        except OSError as error:
            raise LullError(f"cannot copy the files in {folders.redis}: {error}") from None
        with started(layout, Path(copy)) as redis:
            yield redis
