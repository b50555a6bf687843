"""The sockets on which people at this machine reach its workers.

Their names are abstract, so that nobody needs access to a worker's folder. Anybody can call or
take such a name, so both ends go by the other's credentials.
"""

import hashlib
import socket
import struct
from pathlib import Path
from typing import Literal

Purpose = Literal["owner", "watchers"]


def address_of(purpose: Purpose, desktop_folder: Path) -> str:
    return f"\0lull-{purpose}/{hashlib.sha256(bytes(desktop_folder)).hexdigest()[:24]}"


def on_this_machine(purpose: Purpose) -> list[str]:
    lines = Path("/proc/net/unix").read_text("latin-1").split("\n")
    names = {line.rpartition(" ")[2] for line in lines}
    return sorted(f"\0{name[1:]}" for name in names if name.startswith(f"@lull-{purpose}/"))


def peer_of(link: socket.socket) -> tuple[int, int]:
    """Its process and its user."""
    pid, uid, _ = struct.unpack("iII", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid
