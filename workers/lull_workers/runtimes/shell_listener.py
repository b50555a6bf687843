"""The socket in the desktop's folder on which a tunnel's helper asks a supervisor for a shell."""

import os
import socket
from contextlib import suppress

from lull_workers.base.clock import steady_ms
from lull_workers.base.protocol import Key

_OPENS_AFTER_MS = 200  # so that a short job does not pay for it


def address_of(key: Key) -> str:
    return "{}-{}.sock".format(*key)


class ShellListener:
    def __init__(self, key: Key) -> None:
        self._address = address_of(key)
        self._opens_at_ms: int | None = steady_ms() + _OPENS_AFTER_MS
        self._socket: socket.socket | None = None

    def descriptors(self) -> list[int]:
        if self._opens_at_ms is not None and steady_ms() >= self._opens_at_ms:
            self._opens_at_ms = None
            with suppress(OSError):  # the job matters more
                self._socket = self._listen()
        return [self._socket.fileno()] if self._socket else []

    def _listen(self) -> socket.socket:
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.setblocking(False)
        listener.bind(self._address)
        os.chmod(self._address, 0o600)
        listener.listen()
        return listener

    def accept(self) -> socket.socket:
        assert self._socket
        return self._socket.accept()[0]

    def close(self) -> None:
        self._opens_at_ms = None
        if self._socket:
            self._socket.close()
            self._socket = None
            with suppress(OSError):
                os.unlink(self._address)
