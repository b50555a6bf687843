"""python -m lull_workers.helper software fetch < REQUEST

Fills one entry of the software cache. It starts in the desktop's folder with the worker's rights,
to read the token, and takes the user's before it opens what they sent.
"""

import os
import signal
import stat
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import msgspec

from lull_events.store.connection import Connection, PoolDown
from lull_formats.errors import LullError
from lull_workers.base.protocol import SoftwareRequest, TransferResult
from lull_workers.base.setup import Setup
from lull_workers.system import accounts, rights, run_helper
from lull_workers.system.linux import syscalls
from lull_workers.transfer import server
from lull_workers.transfer.software import relocation
from lull_workers.transfer.software.cache import Entry

_MOUNT_POINTS = ("dev", "proc", "sys", "tmp", "var/tmp")
_THE_MACHINES_FAULTS = ("No space left", "Disk quota exceeded")


def fill(request: SoftwareRequest, connection: Connection) -> None:
    software, entry = request.software, Entry(request.entry)
    rights.lower_priority()
    rights.make_private_folder(entry.path)
    source = software.source
    if software.digest:
        source = f"{entry.path}/packed"
        server.download(connection, request.job, software.digest, Path(source), software.source)
    if request.account is not None:
        rights.give_away(entry.path, request.account, request.job)
        accounts.become(request.account, is_admitted=True, job=request.job)
        run_helper.die_with_parent()
    os.chdir(entry.path)
    if software.digest and not software.is_sif:
        _extract(source, entry.root)
    else:
        _convert(request.apptainer, source, entry)
    if software.digest:
        os.unlink(source)
    root = Path(entry.root)
    if software.is_image:
        for name in _MOUNT_POINTS:
            if not os.path.lexists(root / name):
                (root / name).mkdir(parents=True)
    else:
        relocation.relocate(root)
        variables = relocation.variables_of(root)
        relocation.check_and_compile(root, variables)
        Path(entry.variables_file).write_bytes(msgspec.json.encode(variables))
        _protect(root)
    # The entry must not count as complete before its files are on the disk.
    syscalls.call("syncfs", os.open(entry.path, os.O_RDONLY))


def _extract(archive: str, root: str) -> None:
    with tarfile.open(archive, "r|gz", errorlevel=1) as packed:
        # An image's links may lead anywhere. This process has only the rights of their author.
        packed.extraction_filter = lambda member, _: member
        packed.extractall(root)


def _convert(apptainer: str, source: str, entry: Entry) -> None:
    """Unpacks an image into a folder, since mounting it would need /dev/fuse."""
    # Apptainer expects root to have every capability, as it has in a user namespace.
    as_root = ["unshare", "--map-root-user"] if os.geteuid() == 0 else []
    os.mkdir(work := f"{entry.path}/work")
    variables = {
        "PATH": f"{os.path.dirname(apptainer)}:/usr/bin:/bin:/usr/sbin:/sbin",
        "HOME": work,
    }
    variables |= dict.fromkeys(("APPTAINER_TMPDIR", "APPTAINER_CONFIGDIR"), work)
    options = ["--sandbox", "--fix-perms", "--disable-cache", "--notest"]
    command = [*as_root, apptainer, "--silent", "--nocolor", "build", *options, entry.root, source]
    subprocess.run(command, env=variables, capture_output=True, check=True)
    rights.remove_tree_here(work)


def _protect(root: Path) -> None:
    """Makes an environment read-only, so that a `pip install` in one job changes no other."""
    for folder, _, names in os.walk(root):
        for path in (*(os.path.join(folder, name) for name in names), folder):
            if not stat.S_ISLNK(mode := os.lstat(path).st_mode):
                os.chmod(path, mode & ~0o222)


def main() -> TransferResult:
    connection = Connection(Setup.read(Path.cwd()).token, timeout_s=10)
    try:
        fill(msgspec.json.decode(sys.stdin.buffer.read(), type=SoftwareRequest), connection)
    except subprocess.CalledProcessError as error:
        trouble = " ".join(error.stderr.decode(errors="replace").split())[-1000:] or str(error)
    except PoolDown as error:
        return TransferResult(trouble=str(error), is_passing=True)
    except (LullError, OSError, LookupError, tarfile.TarError, msgspec.DecodeError) as error:
        trouble = str(error)[:1000].encode(errors="replace").decode()
    else:
        return TransferResult()
    return TransferResult(
        trouble=trouble, is_passing=any(s in trouble for s in _THE_MACHINES_FAULTS)
    )


def _go_on_in_an_uncounted_child() -> None:
    """Unpacking takes much memory, which would otherwise be recorded as the job's peak.

    Linux adds nothing of a child's usage to a parent that ignores SIGCHLD.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    if child := os.fork():
        with suppress(ChildProcessError):
            os.waitpid(child, 0)
        os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    run_helper.die_with_parent()


if __name__ == "__main__":
    _go_on_in_an_uncounted_child()
    sys.stdout.buffer.write(msgspec.json.encode(main()))
