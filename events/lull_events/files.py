"""Files that hold secrets, or must outlast a power cut."""

import os
from pathlib import Path


def write_private(path: Path, content: bytes) -> bool:
    """Replace a file in one step, for its owner's eyes only. False if it already held this."""
    if path.exists() and path.read_bytes() == content:
        return False
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)  # or it keeps a disk full
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)  # or a power cut could take the new name away again
    finally:
        os.close(folder)
    return True
