"""Here every mount has an owner and a mode, whatever its file system."""

from collections.abc import Container


def fat_drives(allowed: Container[str]) -> list[str]:
    return []
