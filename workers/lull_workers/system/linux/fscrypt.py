"""Folders that the file system encrypts, with a key that only the kernel holds. See fscrypt.h."""

import fcntl
import os
import struct
from collections.abc import Iterable

_SET_POLICY, _GET_POLICY = 0x800C6613, 0xC0096616
_ADD_KEY, _REMOVE_KEY = 0xC0506617, 0xC0406618
_POLICY = struct.Struct("=4B4x16s")
_VERSION, _AES_256_XTS, _AES_256_CTS, _PAD_NAMES_TO_32 = 2, 1, 4, 3
_BY_IDENTIFIER, _KEY_BYTES = 2, 64
_IDENTIFIER = slice(8, 24)


def encrypt(folders: Iterable[str]) -> None:
    """Gives empty folders of one file system a new key."""
    policy = b""
    for folder in folders:
        if not policy:
            key = struct.pack("=I36xI36x", _BY_IDENTIFIER, _KEY_BYTES) + os.urandom(_KEY_BYTES)
            identifier = _control(folder, _ADD_KEY, key)[_IDENTIFIER]
            ciphers = (_AES_256_XTS, _AES_256_CTS)
            policy = _POLICY.pack(_VERSION, *ciphers, _PAD_NAMES_TO_32, identifier)
        _control(folder, _SET_POLICY, policy)


def policy_of(folder: str) -> bytes:
    """Raises ENODATA for a folder that could be encrypted, and is not."""
    return _control(folder, _GET_POLICY, struct.pack("=Q", _POLICY.size) + bytes(_POLICY.size))[8:]


def forget_key(folder: str) -> None:
    """Makes unreadable for good all that was written with this folder's key."""
    key = struct.pack("=I4x16s40x", _BY_IDENTIFIER, policy_of(folder)[_IDENTIFIER])
    _control(os.path.dirname(folder), _REMOVE_KEY, key)  # an open folder would keep its key


def _control(folder: str, request: int, argument: bytes) -> bytes:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return fcntl.ioctl(descriptor, request, argument)
    finally:
        os.close(descriptor)
