"""Who may use the worker's folders, and a process's priority.

Supervisors use this for every job, so large modules are imported only where they are needed.
"""

import os
import pwd
import sys
from contextlib import suppress
from itertools import islice

from lull_workers.base.entry_points import helper_command

ADMINISTRATOR = ("root", "Run this with sudo.")
_FEW_FILES = 2000  # these are deleted in a few hundredths of a second

StrPath = str | os.PathLike[str]


def is_administrator() -> bool:
    return os.geteuid() == 0


def make_private_folder(folder: StrPath) -> None:
    usual = os.umask(0o066)  # users may pass through the folders above, but not list them
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
    finally:
        os.umask(usual)


def make_public_folder(folder: StrPath) -> None:
    """Makes a folder that everybody may read. An existing one is left as it is."""
    if not os.path.exists(folder):
        os.makedirs(folder)
        os.chmod(folder, 0o755)


def give_away(folder: StrPath, account: str, job: str) -> None:
    """Gives the folder's contents to the job's account, and the folder itself last."""
    owner = pwd.getpwnam(account)
    for parent, _, files in os.walk(folder, topdown=False):
        for path in (*(os.path.join(parent, name) for name in files), parent):
            os.chown(path, owner.pw_uid, owner.pw_gid)


def remove_tree(tree: StrPath) -> None:
    """Deletes a folder. A large one is left to a process with idle priority."""
    names = (name for _, folders, files in os.walk(tree) for name in (*folders, *files))
    with suppress(OSError, RecursionError):
        if next(islice(names, _FEW_FILES, None), None):
            import subprocess

            subprocess.run(helper_command("remove-tree", str(tree)))
    remove_tree_here(tree)


def remove_tree_here(tree: StrPath) -> None:
    """Deletes a folder in this process, also what a job made read-only. It follows no link."""
    import shutil

    if not is_administrator():
        for parent, folders, _ in os.walk(tree):
            for path in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    with suppress(RecursionError):
        shutil.rmtree(tree, ignore_errors=True)


def lower_priority() -> None:
    """Gives this process the lowest priority for the CPU and the disk."""
    if sys.platform == "linux":
        from lull_workers.system.linux import priority

        # Without a session of its own, it would lower its parent's autogroup too.
        if os.getsid(0) != os.getpid():
            os.setsid()
        priority.lower_session()
    else:
        os.nice(19)
