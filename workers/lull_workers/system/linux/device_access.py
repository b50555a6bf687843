"""Keeps a control group's processes from opening some character devices.

Version 1 has a controller for that. Version 2 asks a BPF program at each `open`.
"""

import ctypes
import errno
import os
import struct
from collections.abc import Sequence

from lull_workers.base.gpu import DeviceNumber
from lull_workers.system.linux.cgroup import ControlGroup

# From linux/bpf.h.
_BPF_CALLS = {"x86_64": 321, "aarch64": 280, "ppc64le": 361}
_LOAD, _ATTACH = 5, 8
_DEVICE_PROGRAM, _AT_DEVICE_ACCESS = 15, 6
_BESIDE_OTHERS = 2  # so systemd's own programs still apply
_CHARACTER_DEVICE = 2
_READ_WORD, _AND, _SET, _SKIP_UNLESS_EQUAL, _RETURN = 0x61, 0x57, 0xB7, 0x55, 0x95
_VERDICT, _REQUEST, _KIND, _MAJOR, _MINOR = range(5)  # registers


def deny(group: ControlGroup, devices: Sequence[DeviceNumber]) -> None:
    """It holds for as long as the group exists. Raises OSError."""
    if not group.v2:
        for major, minor in devices:
            group.write("devices.deny", f"c {major}:{minor} rwm")
        return
    code, licence = (ctypes.create_string_buffer(text) for text in (_program(devices), b""))
    addresses = map(ctypes.addressof, (code, licence))
    program = _bpf(_LOAD, struct.pack("IIQQ", _DEVICE_PROGRAM, len(code) // 8, *addresses))
    try:
        folder = os.open(group.path, os.O_RDONLY)
        try:
            _bpf(_ATTACH, struct.pack("IIII", folder, program, _AT_DEVICE_ACCESS, _BESIDE_OTHERS))
        finally:
            os.close(folder)
    finally:
        os.close(program)


def _program(devices: Sequence[DeviceNumber]) -> bytes:
    steps = [
        _step(_READ_WORD, _KIND, source=_REQUEST, offset=0),
        _step(_AND, _KIND, value=0xFFFF),  # the upper half says what kind of access it is
        _step(_READ_WORD, _MAJOR, source=_REQUEST, offset=4),
        _step(_READ_WORD, _MINOR, source=_REQUEST, offset=8),
        _step(_SET, _VERDICT, value=1),
        _step(_SKIP_UNLESS_EQUAL, _KIND, offset=3 * len(devices), value=_CHARACTER_DEVICE),
    ]
    for major, minor in devices:
        steps += [
            _step(_SKIP_UNLESS_EQUAL, _MAJOR, offset=2, value=major),
            _step(_SKIP_UNLESS_EQUAL, _MINOR, offset=1, value=minor),
            _step(_SET, _VERDICT, value=0),
        ]
    return b"".join([*steps, _step(_RETURN)])


def _step(code: int, register: int = 0, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
    return struct.pack("<BBhi", code, source << 4 | register, offset, value)


def _bpf(command: int, request: bytes) -> int:
    from lull_workers.system.linux import syscalls  # which loads libc; Windows imports this file

    if (number := _BPF_CALLS.get(os.uname().machine)) is None:
        raise OSError(errno.ENOSYS, "bpf: unknown on this architecture")
    return syscalls.call("syscall", number, command, request, len(request))
