"""Here every mount has an owner and a mode, whatever its file system."""


def fat_drives() -> list[str]:
    return []
