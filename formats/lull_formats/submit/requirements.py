"""A job's `Requirements`: the user's own, and what its other commands need of a machine."""

import re
from collections.abc import Sequence

from lull_formats import classad
from lull_formats.classad import quote, tree
from lull_formats.submit import isolation, pre_and_post, resources, software, values
from lull_formats.submit.commands import Commands

_FOR_WINDOWS = re.compile(r'opsys\w*\s*=\??=\s*"windows', re.IGNORECASE)
_NAMES_OF_THE_SYSTEM = frozenset(
    f"opsys{part}" for part in ("", "andver", "longname", "shortname", "name", "legacy")
)
_DISK, _MEMORY = "(TARGET.Disk >= RequestDisk)", "(TARGET.Memory >= RequestMemory)"
_FILES = "((TARGET.FileSystemDomain == MY.FileSystemDomain) || (TARGET.HasFileTransfer))"
_PLATFORM = re.compile(r'\(TARGET\.(Arch|OpSys) == "\w+"\)')


def requirements(job: Commands, kept: Sequence[str] = ()) -> dict[str, str]:
    """The user's requirements, plus clauses for the platform, the sizes and the files.

    An edit has none of the other commands at hand, and gives the clauses that it has `kept`.
    """
    own = job.get("requirements", values.expression, "")
    mentioned = classad.names_in(classad.parse(own or "true"))
    clauses = [f"({own})"] if own else []
    if _FOR_WINDOWS.search(own) and job.get("shell", str, "") and not job.submitter.is_windows:
        job.warn(
            "shell",
            "this machine's shell cannot start on Windows, where the job will be held. Write "
            "executable = cmd, transfer_executable = false and arguments = /c COMMAND.",
        )
    if "arch" not in mentioned:
        clauses.append(f"(TARGET.Arch == {quote(job.submitter.arch)})")
    has_image = software.has_image(job) or software.NEEDS_CONTAINER in kept
    if mentioned.isdisjoint(_NAMES_OF_THE_SYSTEM) and not has_image:
        clauses.append(f"(TARGET.OpSys == {quote(job.submitter.opsys)})")
    clauses += [
        *software.clauses(job),
        *isolation.clauses(job),
        *pre_and_post.clauses(job, own),
        _DISK,
        _MEMORY,
        *resources.clauses(job),
        *kept,
        _FILES,
    ]
    return {
        "Requirements": " && ".join(clauses),
        "FileSystemDomain": quote(job.submitter.filesystem),
    }


def clauses_to_keep(text: str) -> list[str]:
    """What `requirements` has added for a job's other commands, unless it was since replaced."""
    node = classad.parse(text or "true").tree
    clauses = [*map(classad.unparse, tree.children(node))] if isinstance(node, tree.Chain) else []
    if clauses[-1:] != [_FILES]:
        return []
    added = clauses[1:-1]  # the first is the user's own, or else the one for the processor
    return [one for one in added if one not in (_DISK, _MEMORY) and not _PLATFORM.fullmatch(one)]
