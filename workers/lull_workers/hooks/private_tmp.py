"""Gives a job its own /tmp, /var/tmp and /dev/shm, which vanish with it. It needs Linux and root.

A path that the job names in the machine's own, such as its folder or its program, stays real: the
top-level entry that holds it is mounted into the private folder.
"""

import os
import re
import stat
from contextlib import suppress

from lull_workers.base.protocol import LaunchSpec
from lull_workers.hooks.interface import Hook
from lull_workers.hooks.scratch import PRIVATE_SUFFIX
from lull_workers.system.linux.syscalls import call, die_with_parent
from lull_workers.system.posix import accounts

SHARED = ("/tmp", "/var/tmp", "/dev/shm")

_MOST_OWN_ENTRIES = 500  # each takes a descriptor
_NEW_MOUNTS = 0x20000
_BIND, _RECURSIVE, _SLAVE, _NO_SUID_OR_DEVICES = 0x1000, 0x4000, 0x80000, 0x6
_MENTION = re.compile(rf"(?<![\w./-])(?:{'|'.join(SHARED)})/[^/\s:;,'\"]+")
_PATH_ARGUMENT = re.compile(r"(?:--?[\w-]+=)?(/.*)", re.DOTALL)


class PrivateTmp(Hook):
    def before_start(self, spec: LaunchSpec) -> None:
        _mount(spec)


def _mount(spec: LaunchSpec) -> None:
    """Mounts the private folders, if the system allows that."""
    account = spec.account or spec.scripts_of
    assert account is not None
    try:
        with accounts.acting_as(account, spec.group):
            required, mentioned = _named_paths(spec)
            mentioned |= _own_entries() if spec.scripts_of else set()
        call("unshare", _NEW_MOUNTS)
        # The machine's later mounts still show, as an automounter needs. The job's do not spread.
        call("mount", None, b"/", None, _RECURSIVE | _SLAVE, None)
    except (OSError, LookupError):
        return
    finally:
        die_with_parent()
    os.makedirs(spec.scratch + PRIVATE_SUFFIX, 0o700, exist_ok=True)  # it may be encrypted
    prepared = [_prepare(shared, spec, required, mentioned) for shared in SHARED]
    for shared, private, entries in filter(None, prepared):
        call("mount", f"/proc/self/fd/{private}".encode(), shared.encode(), None, _BIND, None)
        for name, entry in entries.items():
            source, target = f"/proc/self/fd/{entry}".encode(), os.fsencode(f"{shared}/{name}")
            call("mount", source, target, None, _BIND | _RECURSIVE, None)
        os.chmod(shared, 0o1777)
        for descriptor in (private, *entries.values()):
            os.close(descriptor)


def _named_paths(spec: LaunchSpec) -> tuple[set[str], set[str]]:
    """The paths that the job needs even if they do not exist yet, and those that it mentions."""
    for path in (spec.stdout, spec.stderr):
        with suppress(OSError):  # it is reported when the stream is opened
            if path.startswith(SHARED) and not os.path.lexists(path):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666))
    required = {spec.scratch, spec.folder, spec.argv[0], spec.stdin, spec.stdout, spec.stderr}
    required.update(found[1] for word in spec.argv if (found := _PATH_ARGUMENT.fullmatch(word)))
    required.update(spec.named_files)
    if software := spec.software:
        used = (software.cache, "" if software.digest else software.path, *spec.programs.values())
        required.update(filter(os.path.exists, used))
    uid = os.geteuid()
    texts = [*spec.argv, *spec.environment.values(), f"/tmp/krb5cc_{uid} /tmp/x509up_u{uid}"]
    with suppress(OSError):
        if os.path.isfile(spec.argv[0]):
            with open(spec.argv[0], "rb") as program:
                texts.append(os.fsdecode(program.readline(256)).removeprefix("#!"))
    mentioned = {path for text in texts for path in _MENTION.findall(text)}
    return _with_their_targets(required), _with_their_targets(mentioned)


def _own_entries() -> set[str]:
    """The user's newest files in the shared folders, since a script may name any of them."""
    found = []
    for shared in SHARED:
        with suppress(OSError), os.scandir(shared) as entries:
            for entry in entries:
                with suppress(OSError):
                    if (status := entry.stat(follow_symlinks=False)).st_uid == os.geteuid():
                        found.append((status.st_mtime, entry.path))
    return {path for _, path in sorted(found)[-_MOST_OWN_ENTRIES:]}


def _with_their_targets(paths: set[str]) -> set[str]:
    return {form(path) for path in paths for form in (os.path.normpath, os.path.realpath)}


def _prepare(
    shared: str, spec: LaunchSpec, required: set[str], mentioned: set[str]
) -> tuple[str, int, dict[str, int]] | None:
    """A private folder, and the real entries that are to show in it. None to keep the real one."""

    def entries_of(paths: set[str]) -> set[str]:
        inside = (path for path in paths if path.startswith(f"{shared}/"))
        return {path.removeprefix(f"{shared}/").partition("/")[0] for path in inside}

    needed = entries_of(required)
    existing = {n for n in needed | entries_of(mentioned) if os.path.lexists(f"{shared}/{n}")}
    is_a_folder = os.path.isdir(shared) and not os.path.islink(shared)
    if shared in required or needed - existing or not is_a_folder:
        return None
    os.mkdir(private := f"{spec.scratch}{PRIVATE_SUFFIX}/{shared[1:].replace('/', '-')}", 0o700)
    if shared == "/dev/shm":
        call("mount", b"tmpfs", os.fsencode(private), b"tmpfs", _NO_SUID_OR_DEVICES, b"mode=700")
    entries = {}
    for name in existing:
        with suppress(FileNotFoundError):
            entry = os.open(f"{shared}/{name}", os.O_PATH | os.O_NOFOLLOW)
            if stat.S_ISLNK(mode := os.fstat(entry).st_mode):
                os.symlink(os.readlink("", dir_fd=entry), f"{private}/{name}")
                os.close(entry)
                continue
            (os.mkdir if stat.S_ISDIR(mode) else os.mknod)(f"{private}/{name}")
            entries[name] = entry
    return shared, os.open(private, os.O_PATH), entries
