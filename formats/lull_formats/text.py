"""Reading users' text files, however their editor saved them."""

import re
import sys
from pathlib import Path

from lull_formats.errors import InputError, Origin, excerpt

MAX_FILE_BYTES = 64 * 2**20
COMMAND_TIME_LIMIT_S = 60


def read_text(path: Path, shown_as: str = "") -> str:
    name = shown_as or str(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {name}: {reason}", "Check the path.") from None
    return decode(data, name)


def decode(data: bytes, name: str) -> str:
    if len(data) > MAX_FILE_BYTES:
        cause = f"the file is larger than {MAX_FILE_BYTES // 2**20} MB"
        raise InputError(cause, "Split it into smaller ones.", Origin(name))
    text = data.decode("utf-8-sig", errors="replace")
    if "\ufffd" in text or "\0" in text:
        from charset_normalizer import from_bytes  # slow to import, and seldom needed

        encodings = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
        guess = from_bytes(data, cp_isolation=encodings, threshold=1.0).best()
        text = str(guess) if guess else "\0"
    if "\0" in text or data.startswith(b"\x7fELF"):
        raise InputError("this is not a text file", "Check that it is the right one.", Origin(name))
    return text


def output_of(command: str, folder: Path) -> str:
    """What a command in a user's own file prints. No shell is involved."""
    import shlex
    import subprocess

    try:
        output = subprocess.run(
            command if sys.platform == "win32" else shlex.split(command),
            cwd=folder,
            stdout=subprocess.PIPE,
            check=True,
            timeout=COMMAND_TIME_LIMIT_S,
        ).stdout
    except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
        cause = f"{excerpt(command)} failed: {str(error).rstrip('.')}"
        raise InputError(cause, "Try the command in a shell.") from None
    return decode(output, command)


def split_lines(text: str) -> list[str]:
    """Lines under any system's line ends, with non-breaking spaces made plain."""
    return re.split(r"\r*\n|\r", text.replace("\xa0", " "))
