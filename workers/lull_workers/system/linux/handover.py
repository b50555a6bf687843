"""Handing an open socket to another process."""

import os
import socket
from contextlib import suppress


def listen(folder: os.PathLike[str], name: str) -> socket.socket:
    """An address at which this user's processes can hand sockets over."""
    opened = os.open(folder, os.O_PATH)
    path = f"/proc/self/fd/{opened}/{name}"  # the folder's own path may be too long for a socket
    with suppress(FileNotFoundError):
        os.unlink(path)
    link = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    link.bind(path)
    os.chmod(path, 0o600)
    os.close(opened)
    return link


def give(link: socket.socket, given: socket.socket) -> None:
    socket.send_fds(link, [b"."], [given.fileno()])


def give_at(path: str, given: socket.socket) -> None:
    """Raises OSError rather than wait."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as link:
        link.connect(path)
        give(link, given)


def take(link: socket.socket) -> socket.socket:
    taken = socket.socket(fileno=socket.recv_fds(link, 1, 1)[1][0])
    taken.set_inheritable(False)
    return taken
