"""Stand-ins for NVIDIA's two libraries, and a job that uses them."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.programs import require
from tests.recordings import DATA

GEFORCE = "GPU-11111111-2222-3333-4444-555555555555"
# It keeps a secret in its 40 MB of video memory, and has a child that does not use the GPU.
_JOB = """
import ctypes, os, time
if not (child := os.fork()):
    while True: time.sleep(0.01)
cuda, memory = ctypes.CDLL("{folder}/libcuda.so.1"), ctypes.c_void_p()
cuda.{allocate}(ctypes.byref(memory), ctypes.c_size_t(40 << 20), 1)
cuda.cuMemcpy(memory, b"secret", 6)
print(os.getpid(), child, flush=True)
while not os.path.exists("{folder}/finish"): time.sleep(0.01)
cuda.cuMemcpy(found := ctypes.create_string_buffer(7), memory, 6)
print(found.value.decode())
"""


class Driver:
    def __init__(self, folder):
        self.folder = folder

    def job(self, allocate="cuMemAlloc_v2"):
        return _JOB.format(folder=self.folder, allocate=allocate)

    def use(self, pid, kinds, memory_mb=100, percent=0):
        """Lists the process on the GeForce, as computing (C), drawing (G) or both."""
        (self.folder / str(pid)).write_text(f"{kinds} {memory_mb} {percent}")

    def holds(self, pid):
        return bool((self.folder / str(pid)).read_text())

    def calls(self):
        return (self.folder / "calls").read_text().split()

    def reset(self):
        for file in self.folder.iterdir():
            if not file.name.startswith("lib"):
                file.unlink()
        (self.folder / "calls").touch()


@contextmanager
def built():
    require("gcc")
    with tempfile.TemporaryDirectory() as folder:  # with a short path, for its sockets
        for name, source in (("nvidia-ml", "fake_nvml.c"), ("cuda", "fake_cuda.c")):
            options = ["-shared", "-fPIC", "-pthread", f'-DFOLDER="{folder}"']
            library = f"{folder}/lib{name}.so.1"
            subprocess.run(["gcc", *options, "-o", library, DATA / source], check=True)
        yield Driver(Path(folder))
