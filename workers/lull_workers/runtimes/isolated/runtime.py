"""Gives a job a network or mounts of its own, last of all, so that Lull's helpers have neither.

A user who is not root mounts in a user namespace that holds nobody else. No program is setuid in
there, and nothing of root's ever reads what they put in place of /etc.
"""

import errno
import os
import pwd
import socket
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from lull_events.model.requests import Unstartable
from lull_workers.base.chirp_messages import HANDOVER_SOCKET, JOBS_ADDRESS
from lull_workers.base.protocol import CANNOT_EXECUTE, LaunchSpec
from lull_workers.runtimes import launch
from lull_workers.runtimes.interface import Capability, Context, Machine
from lull_workers.runtimes.isolated import mounts
from lull_workers.runtimes.launch import Exec
from lull_workers.runtimes.plain import PlainRuntime
from lull_workers.system.linux import handover, namespaces
from lull_workers.system.linux.syscalls import die_with_parent
from lull_workers.system.posix import accounts

_LEAVE_NETWORK = "take the job off the network"
_MOUNT = "mount the job's folders under scratch"


class IsolatedRuntime(PlainRuntime):
    def __init__(self, context: Context) -> None:
        super().__init__(context._replace(first_steps=(*context.first_steps, self._as_worker)))
        is_in_container = bool(self.spec.software and self.spec.software.is_image)
        self._mounts = [] if is_in_container else self.spec.scratch_mounts  # Apptainer makes those
        self._is_online = True
        self._users: int | None = None  # the user namespace
        # condor_chirp cannot reach the worker's socket from another network, nor check from a user
        # namespace that root owns it. So the job's process makes a socket and sends it here, and
        # each call to it is handed to the worker.
        self._link, self._jobs_link = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._chirps: socket.socket | None = None

    @classmethod
    def probe(cls, machine: Machine) -> Capability:
        from lull_workers.runtimes.isolated import support  # supervisors do without its imports

        return support.probe(machine)

    # In the job's own process.

    def _as_worker(self, call: Exec) -> None:
        is_root = os.geteuid() == 0
        if self.spec.is_offline and is_root:  # which needs no user namespace
            self._leave_network(call)
        stays_root = is_root and self.spec.account is None
        if (self._mounts and not stays_root) or (self.spec.is_offline and not is_root):
            with _holding_on_error(call, _MOUNT if self._mounts else _LEAVE_NETWORK):
                self._users = namespaces.new_user_namespace(*_ids_of(self.spec))

    def before_exec(self, call: Exec) -> None:
        super().before_exec(call)
        if self._users is not None:
            with _holding_on_error(call, "enter the job's user namespace"):
                namespaces.enter_user_namespace(self._users)
            die_with_parent()
        if self.spec.is_offline and self._is_online:
            self._leave_network(call)
        with _holding_on_error(call, _MOUNT):
            if self._mounts:
                _mount(self.spec, call)
            else:
                _check_not_needed(set(self.spec.scratch_mounts), _needed_by(self.spec, call))
        address = JOBS_ADDRESS.format(os.urandom(12).hex())
        with socket.create_server(address, family=socket.AF_UNIX) as listener:
            handover.give(self._jobs_link, listener)

    def _leave_network(self, call: Exec) -> None:
        with _holding_on_error(call, _LEAVE_NETWORK):
            namespaces.leave_network()
        self._is_online = False

    # In the supervisor.

    def descriptors(self) -> list[int]:
        own = (one.fileno() for one in (self._link, self._chirps) if one)
        return [*super().descriptors(), *own]

    def poll(self, ready: Collection[int]) -> None:
        super().poll(ready)
        if self._chirps and self._chirps.fileno() in ready:
            with suppress(OSError), self._chirps.accept()[0] as caller:
                handover.give_at(HANDOVER_SOCKET, caller)
        if self._link.fileno() in ready:  # at each start of the program
            self._close_chirps()
            self._chirps = handover.take(self._link)
            self._chirps.setblocking(False)

    def _close_chirps(self) -> None:
        if self._chirps:
            self._chirps.close()

    def close(self) -> None:
        super().close()
        self._close_chirps()
        self._link.close()
        self._jobs_link.close()


@contextmanager
def _holding_on_error(call: Exec, doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        reason = f"Failed to {doing}: {cause!s:.1500}"
        launch.fail(call.failures, Unstartable(reason, CANNOT_EXECUTE, error.errno or 0))


def _ids_of(spec: LaunchSpec) -> tuple[int, int]:
    if spec.account is None:
        return os.geteuid(), os.getegid()
    return pwd.getpwnam(spec.account).pw_uid, accounts.group_of(spec.account, spec.group)


def _needed_by(spec: LaunchSpec, call: Exec) -> set[str]:
    paths = [spec.scratch, spec.folder, call.argv[0], *spec.named_files]
    paths += [command.argv[0] for command in (spec.pre, spec.post) if command]
    if software := spec.software:
        paths += [software.cache, "" if software.digest else software.path]
    return {os.path.realpath(path) for path in paths if os.path.exists(path)}


def _check_not_needed(folders: set[str], needed: set[str]) -> None:
    for folder in folders & {"/", *needed}:
        raise OSError(errno.EBUSY, "the job itself needs what is in it", folder)


def _mount(spec: LaunchSpec, call: Exec) -> None:
    folders = {os.path.realpath(folder) for folder in spec.scratch_mounts}
    for folder in spec.scratch_mounts:
        if not os.path.isdir(folder):
            raise OSError(errno.ENOENT, "this machine has no such folder", folder)
    _check_not_needed(folders, kept := _needed_by(spec, call))
    substitutes = mounts.make_substitutes(call.environment["TMPDIR"], folders, kept)
    namespaces.mount_over(substitutes, mounts.inside(folders, kept))
    os.chdir(spec.folder)  # the folder as it was entered would still show what is now hidden
