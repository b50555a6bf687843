"""python -m lull_workers.system.linux.cuda_checkpoint release|restore PID...

Has NVIDIA's driver move processes' video memory into RAM, or back. It is a program of its own, so
that no supervisor waits for the driver.

It prints the video memory of each process that it will work on, in MB, as JSON. The driver does
the work inside those processes, so it then waits for a line that says that they can run. At the
end it prints `done`. After a failure, a later `restore` undoes whatever has been done.
"""

import ctypes
import json
import os
import sys
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

import pynvml

from lull_workers.system.linux import syscalls
from lull_workers.system.nvml_use import all_devices

# From cuda.h.
_RUNNING, _LOCKED, _CHECKPOINTED = range(3)
_Arguments = ctypes.c_uint32 * 16  # of each call. All are reserved, but for the lock's first
_LOCK_TIMEOUT_MS = 1500  # for the work that the process has already given to the GPU
_PTRACE_SEIZE, _PTRACE_INTERRUPT = 0x4206, 0x4207


class DriverError(Exception):
    pass


class Driver:
    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")
        if not hasattr(self._library, "cuCheckpointProcessLock"):
            raise DriverError("the driver is older than 570")
        self._call("cuInit", 0)

    def _call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._library, function)(*arguments):
            raise DriverError(f"{function} failed with CUDA's error {code}")

    def _ask(self, what: str, pid: int) -> int:
        answer = ctypes.c_int()
        self._call(f"cuCheckpointProcessGet{what}", pid, ctypes.byref(answer))
        return answer.value

    def release(self, pids: Collection[int]) -> None:
        for pid in pids:  # all of them first, since one may wait for another's work
            self._call("cuCheckpointProcessLock", pid, _Arguments(_LOCK_TIMEOUT_MS))
        for pid in pids:
            self._hold_own_threads(pid)
        for pid in pids:
            self._call("cuCheckpointProcessCheckpoint", pid, _Arguments())

    def restore(self, pids: Collection[int]) -> None:
        states = {pid: self._ask("State", pid) for pid in pids}
        changed = [pid for pid in pids if states[pid] != _RUNNING]
        for pid in changed:
            self._hold_own_threads(pid)
        for pid in changed:
            if states[pid] == _CHECKPOINTED:
                self._call("cuCheckpointProcessRestore", pid, _Arguments())
            elif states[pid] != _LOCKED:
                raise DriverError(f"the driver has lost the state of process {pid}")
        for pid in changed:
            self._call("cuCheckpointProcessUnlock", pid, _Arguments())

    def _hold_own_threads(self, pid: int) -> None:
        """Stops all but the driver's thread until this program ends, if it may trace them."""
        drivers = self._ask("RestoreThreadId", pid)
        for thread in {*map(int, os.listdir(f"/proc/{pid}/task"))} - {drivers}:
            with suppress(OSError):
                for request in (_PTRACE_SEIZE, _PTRACE_INTERRUPT):
                    syscalls.call("ptrace", request, thread, None, None)


def _video_memory_mb(pids: Collection[int]) -> dict[int, int]:
    pynvml.nvmlInit()
    found = Counter[int]()
    for device in all_devices():
        for process in pynvml.nvmlDeviceGetComputeRunningProcesses(device):
            if process.pid in pids:
                if process.usedGpuMemory is None:
                    raise DriverError("the driver does not say how much memory the job holds")
                found[process.pid] += -(-process.usedGpuMemory // 2**20)
    return found


def main(task: str, pids: set[int]) -> None:
    syscalls.die_with_parent()
    sizes = _video_memory_mb(pids) if task == "release" else dict.fromkeys(pids, 0)
    driver = Driver()
    print(json.dumps(sizes), flush=True)
    if sys.stdin.readline():
        (driver.release if task == "release" else driver.restore)(sizes)
        print("done", flush=True)
        sys.stdin.readline()  # the threads stay held until the job is frozen again


if __name__ == "__main__":
    try:
        main(sys.argv[1], {*map(int, sys.argv[2:])})
    except (OSError, DriverError, pynvml.NVMLError) as failure:
        sys.exit(f"Could not {sys.argv[1]} a job's video memory: {failure}")
