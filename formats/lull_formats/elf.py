"""Reads from a Linux program or library which version of glibc it needs."""

import re
import struct
from typing import BinaryIO

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_HEADER = struct.Struct("<6s34xQ12xH")  # where the section headers are, and how many
_SECTION = struct.Struct("<4xI16xQQI20x")  # its type, its place, its size, and the section it uses
_VERSIONS_NEEDED = 0x6FFFFFFE  # SHT_GNU_verneed


def libc_needed_by(file: BinaryIO) -> int:
    """As `software.libc_version` gives it. 0 for any other kind of file."""
    try:
        magic, start, count = _HEADER.unpack(file.read(_HEADER.size))
        if magic != _MAGIC:
            return 0
        file.seek(start)
        sections = list(_SECTION.iter_unpack(file.read(count * _SECTION.size)))
        _, start, size, _ = next(sections[s[3]] for s in sections if s[0] == _VERSIONS_NEEDED)
        file.seek(start)
        names = file.read(min(size, 2**28))
    except (struct.error, StopIteration, IndexError, OSError, ValueError):
        return 0
    return max((200 + int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)", names)), default=0)
