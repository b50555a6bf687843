"""The folders that stand in for those that a job names in `mount_under_scratch`."""

import os
from collections.abc import Iterable
from contextlib import suppress

_PARENT = ".mounts"  # in the job's temporary folder, so they are counted, and never returned


def make_substitutes(temporary: str, folders: Iterable[str], kept: Iterable[str]) -> dict[str, str]:
    """Returns a substitute by folder. Each has the mount points for the `kept` paths in it."""
    top, folders = f"{temporary}/{_PARENT}", set(folders)
    for folder in folders:
        os.makedirs(top + folder, exist_ok=True)
    for path in inside(folders, kept):
        os.makedirs(top + (os.path.dirname(path) if os.path.isfile(path) else path), exist_ok=True)
        with suppress(FileExistsError):
            os.mknod(top + path)
    return {folder: top + folder for folder in folders - inside(folders, folders)}


def inside(folders: Iterable[str], paths: Iterable[str]) -> set[str]:
    """Those paths that lie in one of the folders."""
    beginnings = tuple(f"{folder}/" for folder in folders)
    return {path for path in paths if path.startswith(beginnings)}
