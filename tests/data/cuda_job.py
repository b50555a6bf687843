"""python cuda_job.py MB ROUNDS GATE: a real CUDA job, which needs the driver but no toolkit.

It fills that much video memory, prints its process id, and stirs the memory with a kernel. After
half its rounds it waits until the file GATE exists. At the end it prints a digest of the memory.
"""

import ctypes
import hashlib
import os
import sys
import time

PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry stir(.param .u64 words) {
    .reg .u32 %block, %thread, %index, %word;
    .reg .u64 %base, %address;
    ld.param.u64 %base, [words];
    cvta.to.global.u64 %base, %base;
    mov.u32 %block, %ctaid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %index, %block, 256, %thread;
    mad.wide.u32 %address, %index, 4, %base;
    ld.global.u32 %word, [%address];
    mad.lo.u32 %word, %word, 1664525, %index;
    st.global.u32 [%address], %word;
    ret;
}
"""
MB = 2**20
cuda = ctypes.CDLL("libcuda.so.1")


def call(function, *arguments):
    if code := getattr(cuda, function)(*arguments):
        sys.exit(f"{function} failed with CUDA's error {code}")


def made_by(function, *arguments):
    call(function, ctypes.byref(made := ctypes.c_void_p()), *arguments)
    return made


size_mb, rounds, gate = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
call("cuInit", 0)
call("cuDeviceGet", ctypes.byref(device := ctypes.c_int()), 0)
call("cuCtxSetCurrent", made_by("cuDevicePrimaryCtxRetain", device))
kernel = made_by("cuModuleGetFunction", made_by("cuModuleLoadData", PTX), b"stir")
memory = made_by("cuMemAlloc_v2", ctypes.c_size_t(size_mb * MB))
call("cuMemsetD32_v2", memory, 1, ctypes.c_size_t(size_mb * MB // 4))
print(os.getpid(), flush=True)
parameters = (ctypes.c_void_p * 1)(ctypes.addressof(memory))
for done in range(rounds):
    while done == rounds // 2 and not os.path.exists(gate):
        time.sleep(0.01)
    call("cuLaunchKernel", kernel, size_mb * MB // 1024, 1, 1, 256, 1, 1, 0, None, parameters, None)
    call("cuCtxSynchronize")
digest, piece = hashlib.sha256(), ctypes.create_string_buffer(MB)
for offset in range(0, size_mb * MB, MB):
    call("cuMemcpyDtoH_v2", piece, ctypes.c_uint64(memory.value + offset), ctypes.c_size_t(MB))
    digest.update(piece)
print(digest.hexdigest())
