"""Where lines come from: files, gzip, folders and standard input."""

import gzip
import sys
import zlib
from collections.abc import Iterable, Iterator
from io import BufferedReader, TextIOWrapper
from pathlib import Path

from lull_formats.errors import InputError, Origin
from lull_formats.pbs.ledger import Ledger, Warn
from lull_formats.pbs.usage import Run

STANDARD_INPUT = "-"


def read(names: Iterable[str], warn: Warn) -> list[Run]:
    """A file that cannot be opened is an error: a bill without it would look complete."""
    ledger = Ledger(warn)
    for name in names:
        try:
            if name == STANDARD_INPUT:
                _enter(_standard_input(), "standard input", ledger, warn)
                continue
            for path in _files_under(Path(name)):
                with path.open("rb") as stream:
                    _enter(stream, str(path), ledger, warn)
        except OSError as error:
            cause = f"cannot read {error.filename or name}: {error.strerror}"
            raise InputError(cause, "Check the path and its permissions.") from None
    return ledger.runs()


def _standard_input() -> BufferedReader:
    stream = sys.stdin and sys.stdin.buffer
    if not isinstance(stream, BufferedReader):
        raise InputError("standard input is closed", "Name the files instead.")
    return stream


def _files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for entry in sorted(path.iterdir()):
        # A link to a folder may lead in a circle.
        if not entry.name.startswith(".") and not (entry.is_symlink() and entry.is_dir()):
            yield from _files_under(entry)


def _enter(stream: BufferedReader, name: str, ledger: Ledger, warn: Warn) -> None:
    data = gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(b"\x1f\x8b") else stream
    lines = TextIOWrapper(data, "utf-8", "surrogateescape", newline="\n")
    try:
        ledger.read(lines, name)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        warn(Origin(name), f"the gzip data is damaged ({error}); the rest of the file is skipped")
    finally:
        lines.detach()  # the stream is its opener's to close
