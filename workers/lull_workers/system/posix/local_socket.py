"""Unix sockets, whose caller the kernel names.

On Linux their names are abstract, so that nobody needs access to a folder. On macOS they lie in a
folder that only root can write to.
"""

import os
import socket
import struct
import sys
from contextlib import suppress

SOCKET_NAME = "worker.sock"  # in the desktop's folder; orphaned supervisors call it
_SOL_LOCAL, _LOCAL_PEERCRED, _LOCAL_PEERPID = 0, 1, 2  # macOS's
_XUCRED_BYTES = 76


def address(name: str) -> str:
    return f"\0{name}" if sys.platform == "linux" else f"/var/run/{name.replace('/', '-')}"


def for_supervisors(folder: os.PathLike[str]) -> str:
    """An address relative to that folder, where supervisors run. A full path may be too long."""
    return SOCKET_NAME


class Listener:
    def __init__(self, address: str, is_private: bool = False) -> None:
        if is_file := not address.startswith("\0"):
            with suppress(FileNotFoundError):
                os.unlink(address)
        self._listener = socket.create_server(address, family=socket.AF_UNIX)
        if is_file:
            os.chmod(address, 0o600 if is_private else 0o666)

    def accept(self) -> tuple[socket.socket, int, int]:
        """Accepts a connection, and returns it with the caller's process and user."""
        link = self._listener.accept()[0]
        if sys.platform == "linux":
            from lull_events.host.identity import peer_of  # supervisors only connect

            return link, *peer_of(link)
        credentials = link.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_BYTES)
        pid = link.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID)
        return link, pid, struct.unpack_from("II", credentials)[1]


def connect(address: str, timeout_s: float, kind: int = socket.SOCK_STREAM) -> socket.socket:
    link = socket.socket(socket.AF_UNIX, kind)
    link.settimeout(timeout_s)
    try:
        link.connect(address)
    except OSError:
        link.close()
        raise
    return link
