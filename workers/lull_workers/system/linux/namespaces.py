"""User, network and mount namespaces for one job."""

import fcntl
import os
import socket
import struct
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from lull_workers.system.linux import kernel
from lull_workers.system.linux.syscalls import call

_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1


def new_user_namespace(uid: int, gid: int) -> int:
    """Opens a namespace that the user owns, and in which there is no other user.

    A child makes it. A process that has left root could not map its own ids without also letting
    the user read its memory, which holds what its supervisor knows of other users' jobs.
    """
    own_end, childs_end = socket.socketpair()
    with own_end, childs_end:
        if (child := os.fork()) == 0:
            try:
                own_end.close()
                os.setgid(gid)
                os.setuid(uid)
                call("unshare", _NEW_USERS)
                childs_end.send(b"\0")
                childs_end.recv(1)
            except OSError as error:
                childs_end.send(bytes([error.errno or 1]))
            finally:
                os._exit(0)
        try:
            childs_end.close()
            if number := (own_end.recv(1) or b"\1")[0]:
                raise OSError(number, f"no user namespace can be made: {os.strerror(number)}")
            kernel.write(f"/proc/{child}/setgroups", "deny")
            kernel.write(f"/proc/{child}/uid_map", f"{uid} {uid} 1")
            kernel.write(f"/proc/{child}/gid_map", f"{gid} {gid} 1")
            return os.open(f"/proc/{child}/ns/user", os.O_RDONLY)
        finally:
            own_end.close()
            os.waitpid(child, 0)


def enter_user_namespace(namespace: int) -> None:
    """Its owner may then make other namespaces, until they start a program."""
    call("setns", namespace, _NEW_USERS)


def leave_network() -> None:
    """Leaves this process with nothing but a loopback of its own."""
    call("unshare", _NEW_NETWORK)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def mount_over(folders: Mapping[str, str], kept: Collection[str]) -> None:
    """Hides each folder behind its substitute, but for the `kept` paths that lie in it."""
    call("unshare", _NEW_MOUNTS)
    call("mount", None, b"/", None, _RECURSIVE | _SLAVE, None)
    sources = {**folders, **{path: path for path in kept}}
    opened = {target: os.open(source, os.O_PATH) for target, source in sources.items()}
    for target in sorted(opened):  # so that a folder comes before what lies in it
        source = f"/proc/self/fd/{opened[target]}".encode()
        call("mount", source, os.fsencode(target), None, _BIND | _RECURSIVE, None)


def trouble_with(trial: Callable[[], None]) -> str:
    """Runs a trial in a child, and returns why it failed, or nothing."""
    outlet, inlet = os.pipe()
    if (child := os.fork()) == 0:
        try:
            trial()
            os._exit(0)
        except OSError as error:
            os.write(inlet, str(error.strerror).encode())
        finally:
            os._exit(1)
    os.set_blocking(outlet, False)
    try:
        if os.waitpid(child, 0)[1] == 0:
            return ""
        with suppress(BlockingIOError):
            return os.read(outlet, 500).decode(errors="replace")
        return "the trial's process died"
    finally:
        os.close(outlet)
        os.close(inlet)
