"""A real CUDA job under a real supervisor, for the machines that have a GPU."""

import contextlib
import sys

import pynvml

from lull_workers.system.gpus import discover, signs_of_driver
from lull_workers.system.linux import confinement
from lull_workers.system.nvml_use import all_devices
from tests.recordings import DATA
from tests.workers.supervised import Supervised


def why_not():
    """Why video memory cannot be given back here, if it cannot."""
    if not (signs_of_driver() and (found := discover())):
        return "this machine has no NVIDIA GPU"
    is_old = int(found[0].properties["NvidiaDriver"].partition(".")[0]) < 570
    return "the driver is older than 570" if is_old else None


@contextlib.contextmanager
def desktop(folder):
    with contextlib.chdir(folder):
        supervised = Supervised(folder, confinement.prepare(folder))
        try:
            yield supervised
        finally:
            supervised.close()
            confinement.clean_up(folder)


def start(supervised, size_mb, rounds, gate):
    """The job, and the id of its process once that has its video memory."""
    words = map(str, (DATA / "cuda_job.py", size_mb, rounds, gate))
    job = supervised.start(sys.executable, "-S", *words, memory_mb=1024, frees_video_memory=True)
    return job, int(supervised.printed(job)[0])


def holds_memory(pid):
    pynvml.nvmlInit()
    listed = map(pynvml.nvmlDeviceGetComputeRunningProcesses, all_devices())
    return any(process.pid == pid for processes in listed for process in processes)
