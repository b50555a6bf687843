"""The machine as its Linux kernel describes it."""

from pathlib import Path

from lull_pinning.errors import PinningError
from lull_pinning.masks import parse_list
from lull_pinning.topology import Cpu, Topology, assemble


def read(name: str, system: Path = Path("/sys/devices/system")) -> Topology:
    try:
        domains = {
            number: int(path.parent.name.removeprefix("node"))
            for path in system.glob("node/node[0-9]*/cpulist")
            for number in parse_list(path.read_text())
        }
        online = parse_list((system / "cpu/online").read_text())
        present = parse_list((system / "cpu/present").read_text())
        cpus = []
        for number in online:
            folder = system / f"cpu/cpu{number}/topology"
            socket = int((folder / "physical_package_id").read_text())
            # core_id can repeat within a socket; the first sibling cannot.
            core = min(parse_list((folder / "thread_siblings_list").read_text()))
            cpus.append(Cpu(socket, core, number, number, domains.get(number, 0)))
    except (OSError, ValueError) as error:
        raise PinningError(
            f"the kernel does not describe its CPUs ({error}). Name a preset or a file."
        ) from None
    return assemble(name, cpus, set(present) - set(online))
