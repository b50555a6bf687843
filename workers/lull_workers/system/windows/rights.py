"""Who may read the worker's folders. Each gets a list of its own, and inherits nothing."""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Callable
from functools import cache
from pathlib import Path

import ntsecuritycon
import psutil
import win32file
import win32security

from lull_events.host.files import machine_folder
from lull_workers.system.windows import accounts, integrity, logon_sid
from lull_workers.system.windows.api import IS_WINE, Handle, os_errors

ADMINISTRATOR = ("an administrator", "Run this in a terminal that was started as administrator.")

# In Windows' SDDL. The owner is Administrators, and they and the system may do everything.
PRIVATE = "O:BAD:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)"
_PUBLIC = f"{PRIVATE}(A;OICI;0x1200a9;;;AU)"  # and every user may read
_PASSAGE = f"{PRIVATE}(A;;0x1200a8;;;AU)"  # or pass through and see attributes, but not list it
_TRUSTED = (win32security.WinLocalSystemSid, win32security.WinBuiltinAdministratorsSid)
_CREATOR = win32security.WinCreatorOwnerSid  # stands for whoever else may add a file
_OWNER, _LIST = win32security.OWNER_SECURITY_INFORMATION, win32security.DACL_SECURITY_INFORMATION
_INSTALLER = "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464"  # TrustedInstaller
_OWNER_RIGHTS = "S-1-3-4"  # stands for the owner
_REPLACING = (
    ntsecuritycon.FILE_DELETE_CHILD
    | ntsecuritycon.DELETE
    | ntsecuritycon.WRITE_DAC
    | ntsecuritycon.WRITE_OWNER
    | ntsecuritycon.GENERIC_ALL
)
# For a file, the first two are the rights to write and to append.
_ADDING = (
    ntsecuritycon.FILE_ADD_FILE | ntsecuritycon.FILE_ADD_SUBDIRECTORY | ntsecuritycon.GENERIC_WRITE
)


def is_administrator() -> bool:
    administrators = win32security.CreateWellKnownSid(win32security.WinBuiltinAdministratorsSid)
    return bool(win32security.CheckTokenMembership(None, administrators))


def attributes(sddl: str) -> Handle:
    made = win32security.SECURITY_ATTRIBUTES()
    made.bInheritHandle = False
    made.SECURITY_DESCRIPTOR = win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(
        sddl, win32security.SDDL_REVISION_1
    )
    return made


def is_trusted(descriptor: Handle) -> bool:
    """Whether the path's owner is the system, the administrators, or this user."""
    owner = descriptor.GetSecurityDescriptorOwner()
    return owner in (*map(win32security.CreateWellKnownSid, _TRUSTED), accounts.own_sid())


@os_errors()
def is_open_to_users(path: Path, is_passage: bool = False) -> bool:
    """Whether anybody but the system and administrators owns the path or may change it.

    A folder that `is_passage` only leads to what matters. Users may add to it, as they may to C:\\.
    """
    # Wine makes the lists up from Unix's modes, and so misjudges /tmp and files in a closed home.
    if IS_WINE and (is_passage or os.path.isfile(path)):
        return False
    descriptor = win32security.GetFileSecurity(str(path), _OWNER | _LIST)
    if (entries := descriptor.GetSecurityDescriptorDacl()) is None:
        return True
    harmful = _REPLACING if is_passage else _REPLACING | _ADDING
    if is_passage and path.parent == path:  # a drive cannot be deleted
        harmful &= ~ntsecuritycon.DELETE
    writers = [descriptor.GetSecurityDescriptorOwner()]
    for (kind, flags), access, *_, sid in map(entries.GetAce, range(entries.GetAceCount())):
        applies = not (is_passage and flags & win32security.INHERIT_ONLY_ACE)
        if kind == win32security.ACCESS_ALLOWED_ACE_TYPE and applies and access & harmful:
            writers.append(sid)
    return any(sid not in _administrators() for sid in writers)


@cache
def _administrators() -> list[Handle]:
    """The administrators, and this user, who is one of them when joining."""
    trusted = [*map(win32security.CreateWellKnownSid, (*_TRUSTED, _CREATOR))]
    trusted += map(win32security.ConvertStringSidToSid, (_INSTALLER, _OWNER_RIGHTS))
    return [*trusted, accounts.own_sid()]


def make_private_folder(folder: Path | str) -> None:
    _make(Path(folder), PRIVATE, above=_PASSAGE)


def make_public_folder(folder: Path) -> None:
    _make(folder, _PUBLIC, above=_PUBLIC)


@os_errors()
def _make(folder: Path, sddl: str, above: str) -> None:
    """Makes the folder, or checks who made it, since any user may make one in ProgramData."""
    if folder.parent != folder and not folder.parent.exists():
        _make(folder.parent, above, above)
    with contextlib.suppress(FileExistsError), os_errors():
        if not folder.exists():
            win32file.CreateDirectoryW(str(folder), attributes(sddl))
    shared = machine_folder("")
    for each in (folder, *(one for one in folder.parents if shared in one.parents)):
        if not is_trusted(win32security.GetFileSecurity(str(each), _OWNER)):
            raise PermissionError(errno.EACCES, "an ordinary user has made it. Remove", str(each))


@os_errors()
def give_away(folder: Path | str, account: str, job: str) -> None:
    """Gives the folder and its contents to the job, as a place that no other job can open."""
    # The account owns what its jobs make. Without the second entry, an owner may rewrite the list.
    own = f"(A;OICI;FA;;;{logon_sid.of(account, job)})(A;OICI;RC;;;{_OWNER_RIGHTS})"
    descriptor = attributes(f"{PRIVATE}{own}{integrity.LOW_LABEL}").SECURITY_DESCRIPTOR
    entries, label = descriptor.GetSecurityDescriptorDacl(), descriptor.GetSecurityDescriptorSacl()
    # The owner stays the same. Naming it makes Wine ask for the right that a label needs.
    what = _OWNER | _LIST | win32security.PROTECTED_DACL_SECURITY_INFORMATION
    what |= integrity.LABEL_INFORMATION
    owner = descriptor.GetSecurityDescriptorOwner()
    win32security.SetNamedSecurityInfo(
        str(folder), win32security.SE_FILE_OBJECT, what, owner, None, entries, label
    )


@os_errors()
def desktop_for(account: str, job: str) -> integrity.Desktop:
    access = f"D:(A;;GA;;;SY)(A;;GA;;;BA)(A;;GA;;;{logon_sid.of(account, job)})"
    return integrity.Desktop(attributes(f"{access}S:(ML;;NW;;;LW)"))


def remove_tree(tree: Path | str) -> None:
    """Deletes a folder, also what is read-only in it, and follows neither links nor junctions."""

    def insist(remove: Callable[[str], object], path: str, _: object) -> None:
        with contextlib.suppress(OSError):
            if remove in (os.unlink, os.rmdir) and not os.lstat(path).st_reparse_tag:
                os.chmod(path, stat.S_IWRITE)
                remove(path)

    with contextlib.suppress(RecursionError):
        shutil.rmtree(tree, onerror=insist)


def lower_priority() -> None:
    """Gives this process the lowest priority. Background mode would also cap its memory."""
    with contextlib.suppress(psutil.Error, OSError):
        psutil.Process().nice(psutil.IDLE_PRIORITY_CLASS)
        psutil.Process().ionice(psutil.IOPRIO_VERYLOW)
