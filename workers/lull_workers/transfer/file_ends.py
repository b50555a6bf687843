"""Reads the ends of a job's output and error, and lists its folder. Call it as the job's user."""

import heapq
import os
import stat
from contextlib import suppress
from itertools import islice

from lull_events.model.job_files import (
    END_BYTES,
    LAST_MS,
    MOST_LISTED,
    MOST_SCANNED,
    Entry,
    FileEnd,
    Kind,
    Listing,
    Paths,
    Seen,
)
from lull_formats import tail
from lull_formats.paths import NOWHERE

_KINDS: dict[int, Kind] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
}


def read(paths: Paths) -> Seen:
    error = None if paths.stderr == paths.stdout else _end_of(paths.stderr)
    return Seen(_end_of(paths.stdout), error, _listing(paths.folder))


def _end_of(path: str) -> FileEnd | None:
    if path in ("", NOWHERE, os.devnull):
        return None
    try:
        with tail.open_plain(path) as file:
            found = os.fstat(file.fileno())
            start = file.seek(max(found.st_size - END_BYTES, 0))
            return FileEnd(file.read(found.st_size - start), found.st_size, _modified_ms(found))
    except (OSError, ValueError) as error:
        return FileEnd(trouble=_cause(error))


def _listing(folder: str) -> Listing:
    entries, shown = [], _as_text(folder, 1000)
    try:
        with os.scandir(folder) as found:
            for one in islice(found, MOST_SCANNED + 1):
                with suppress(FileNotFoundError):
                    about = one.stat(follow_symlinks=False)
                    kind: Kind = _KINDS.get(stat.S_IFMT(about.st_mode), "other")
                    name = _as_text(one.name, 255)
                    entries.append(Entry(name, kind, about.st_size, _modified_ms(about)))
    except (OSError, ValueError) as error:
        return Listing(shown, trouble=_cause(error))
    newest = heapq.nsmallest(MOST_LISTED, entries, key=lambda one: (-one.modified_ms, one.name))
    return Listing(shown, newest, len(entries))


def _modified_ms(found: os.stat_result) -> int:
    return min(max(found.st_mtime_ns // 10**6, 0), LAST_MS)


def _as_text(name: str, most_bytes: int) -> str:
    return name.encode(errors="replace")[:most_bytes].decode(errors="ignore")


def _cause(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)[:200]
