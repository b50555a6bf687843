"""Finds out by trial how this machine can isolate a job, for its ad."""

import errno
import os
import tempfile
from pathlib import Path

from lull_formats.classad import quote
from lull_workers.runtimes.interface import Capability, Machine
from lull_workers.system.linux import fscrypt, namespaces

_NOBODY = 65534


def probe(machine: Machine) -> Capability:
    def try_network() -> None:
        if os.geteuid() != 0:
            _enter_user_namespace(os.geteuid(), os.getegid())
        namespaces.leave_network()

    def try_mounts() -> None:
        if machine.runs_as != "worker":
            _enter_user_namespace(_NOBODY, _NOBODY)
        elif os.geteuid() != 0:
            _enter_user_namespace(os.geteuid(), os.getegid())
        namespaces.mount_over({"/etc": "/usr"}, ())

    troubles = {
        "PrivateNetwork": namespaces.trouble_with(try_network),
        "MountUnderScratch": namespaces.trouble_with(try_mounts),
        "EncryptExecuteDirectory": _trouble_with_encryption(Path(machine.scratch).absolute()),
    }
    attributes = {f"Has{name}": "false" if why else "true" for name, why in troubles.items()}
    attributes |= {f"{name}Trouble": quote(why) for name, why in troubles.items() if why}
    return Capability(attributes, {})


def _enter_user_namespace(uid: int, gid: int) -> None:
    users = namespaces.new_user_namespace(uid, gid)
    os.setgid(gid)
    os.setuid(uid)
    namespaces.enter_user_namespace(users)


def _trouble_with_encryption(scratch: Path) -> str:
    place = next(folder for folder in (scratch, *scratch.parents) if os.path.isdir(folder))
    try:
        if not _may_encrypt_in(place):
            return f"the file system of {place} has no encryption. For ext4, see tune2fs -O encrypt"
        with tempfile.TemporaryDirectory(prefix="lull-trial-", dir=place) as folder:
            fscrypt.encrypt([folder])
            try:
                Path(folder, "file").write_text("A missing cipher shows only now.")
                Path(folder, "file").unlink()
            finally:
                fscrypt.forget_key(folder)
    except OSError as error:
        return f"in a trial in {place}: {error.strerror}"
    return ""


def _may_encrypt_in(folder: Path) -> bool:
    """Asks without writing anything, since most file systems cannot."""
    try:
        fscrypt.policy_of(str(folder))
    except OSError as error:
        if error.errno in (errno.EOPNOTSUPP, errno.ENOTTY):
            return False
        if error.errno != errno.ENODATA:
            raise
    return True
