"""Refuses a workflow whose nodes could not run from the machine that it is submitted on."""

import re
from collections.abc import Iterable
from pathlib import Path

from lull_formats.dag.recipes import Recipe
from lull_formats.errors import InputError, excerpt

_BATCH_FILES = (".bat", ".cmd")
_PROGRAMS = (".exe", ".com", *_BATCH_FILES)
_NEEDS_A_WORKER = re.compile(
    r"(?im)^[ \t]*(universe[ \t]*=[ \t]*(local|scheduler)|should_transfer_files[ \t]*=[ \t]*no)\s*$"
)
_CONDITION = re.compile(r"(?im)^[ \t]*if[ \t]")


def check_scripts_for_windows(recipes: Iterable[Recipe], folder: Path) -> None:
    scripts = {(one.folder, words[0]) for one in recipes for words in (one.pre, one.post) if words}
    for below, program in sorted(scripts):
        if program.startswith(('"', "'")):
            cause = f"the script {excerpt(program)} is quoted, but its line is split at every blank"
            raise InputError(cause, "Drop the quotes, or start that program from a batch file.")
        if not program.lower().endswith(_PROGRAMS):
            advice = (
                "Name an .exe, .bat or .cmd file. Put a script's interpreter before the script."
            )
            raise InputError(f"Windows cannot start the script {excerpt(program)}", advice)
        if program.lower().endswith(_BATCH_FILES) and str(folder / below).startswith("\\\\"):
            cause = f"cmd.exe would not run {excerpt(program)} in {folder / below}"
            raise InputError(cause, "Give that share a drive letter, and submit from there.")


def line_that_needs_a_worker(description: str) -> str:
    """A line with which a node runs only where a worker shares the submitter's files, if any."""
    found = _NEEDS_A_WORKER.search(description)
    return found[1] if found and not _CONDITION.search(description) else ""
