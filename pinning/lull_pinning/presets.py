"""The machine shapes on which Slurm was recorded."""

from itertools import product
from typing import Literal, NamedTuple

from lull_pinning.topology import Cpu, Topology, assemble


class Shape(NamedTuple):
    sockets: int
    cores_per_socket: int
    threads_per_core: int
    domains_per_socket: int = 1
    # What changes from one CPU number to the next.
    fastest: Literal["core", "thread", "socket"] = "core"


PRESETS = {
    "desktop-1x4x2": Shape(1, 4, 2),
    "desktop-1x8x1": Shape(1, 8, 1),
    "desktop-1x16x2": Shape(1, 16, 2),
    "adjacent-1x6x2": Shape(1, 6, 2, fastest="thread"),
    "small-2x4x2": Shape(2, 4, 2),
    "interleaved-4x3x2": Shape(4, 3, 2, fastest="socket"),
    "juwels-2x24x2": Shape(2, 24, 2),
    "jureca-2x64x2": Shape(2, 64, 2, domains_per_socket=4),
}


def preset(name: str) -> Topology:
    return of_shape(name, PRESETS[name])


def of_shape(name: str, shape: Shape) -> Topology:
    sockets, cores, threads, domains, fastest = shape
    cpus = []
    for socket, core, thread in product(range(sockets), range(cores), range(threads)):
        number = {
            "core": (thread * sockets + socket) * cores + core,
            "thread": (socket * cores + core) * threads + thread,
            "socket": (thread * cores + core) * sockets + socket,
        }[fastest]
        cpus.append(Cpu(socket, core, thread, number, socket * domains + core * domains // cores))
    return assemble(name, cpus)
