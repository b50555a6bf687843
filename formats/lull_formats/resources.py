"""What a machine lends piece by piece: its GPUs, a site's own resources, and its ports.

A machine has a *stock* of units, and a job *claims* so many from among those that suit it. A
resource that is only a count has one unit, with an empty name, that many times.
"""

import re
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from lull_formats import classad, policy
from lull_formats.classad import Ad, Expr, tree

GPUS = "gpus"
PORT = "the port"  # no site can give a resource this name
STANDARD = ("Cpus", "Memory", "Disk", "Swap", "GPUs")
GPU_COUNTS = ("GPUs", "TotalGPUs", "DetectedGPUs")  # from the settings, until the driver answers
SERVICES, PORT_SUFFIX = "ContainerServiceNames", "_ContainerPort"
# A job's attribute, and what it demands of each GPU.
GPU_BOUNDS = {
    "GPUsMinCapability": "Capability >= GPUsMinCapability",
    "GPUsMaxCapability": "Capability <= GPUsMaxCapability",
    "GPUsMinMemory": "GlobalMemoryMb >= GPUsMinMemory",
    "GPUsMinRuntime": "MaxSupportedVersion >= GPUsMinRuntime",
}
JOB_ROOTS = ("requiregpus", *map(str.lower, GPU_BOUNDS), SERVICES.lower())
_NOT_CLAIMS = frozenset({"requestcpus", "requestmemory", "requestdisk", "requestmemoryisdefault"})
_NOTHING = ("", classad.UNDEFINED)

Stock = Mapping[tuple[str, str], int]  # by the resource's name in lower case, and the unit's
Assigned = tuple[tuple[str, str, int], ...]  # a resource, one of its units, and how many of that


class Claim(NamedTuple):
    resource: str  # in lower case
    units: tuple[str, ...]  # those that suit the job, in the order in which it takes them
    amount: int

    def taken_from(self, stock: Stock) -> dict[str, int]:
        """The units that the job would get. They may be too few."""
        # A stock lists only the ports that are taken, as -1, since every machine has each once.
        given = int(self.resource == PORT)
        # If the settings were changed under a job, its unit may now be listed by another name.
        # So none is given out until that job has ended.
        if any(name == self.resource and left + given < 0 for (name, _), left in stock.items()):
            return {}
        taken, lacking = {}, self.amount
        for unit in self.units:
            if some := min(stock.get((self.resource, unit), 0) + given, lacking):
                taken[unit], lacking = some, lacking - some
        return taken

    def is_met_by(self, stock: Stock) -> bool:
        return sum(self.taken_from(stock).values()) == self.amount


def names_in(text: str) -> list[str]:
    return re.findall(r"[^,\s]+", text)


def own_resources(machine: Ad) -> list[str]:
    """The names of a machine's resources besides the standard ones."""
    standard = {name.lower() for name in STANDARD}
    listed = names_in(classad.lookup_string("machineresources", machine))
    return [name for name in listed if name.lower() not in standard and name.isidentifier()]


def gpus_of(machine: Ad) -> dict[str, Ad]:
    """The properties of each GPU, by its id. They are empty if the desktop could not read them."""
    gpus: dict[str, Ad] = {
        name: {"id": classad.literal(name)}
        for name in names_in(classad.lookup_string("detectedgpus", machine))
    }
    listed = machine["availablegpus"].tree if "availablegpus" in machine else None
    for record in tree.children(listed) if isinstance(listed, tree.Items) else ():
        if isinstance(record, tree.Record):
            gpu = {name.lower(): classad.compile_tree(node) for name, node in record.attributes}
            if (name := classad.lookup_string("id", gpu)) in gpus:
                gpus[name] = gpu
    return gpus


def gpu_conditions(job: Ad) -> Iterator[Expr]:
    """What the job demands of each of its GPUs."""
    if "requiregpus" in job and classad.constant_value(job["requiregpus"]) not in _NOTHING:
        yield job["requiregpus"]
    for name, condition in GPU_BOUNDS.items():
        if name.lower() in job and classad.constant_value(job[name.lower()]) not in (*_NOTHING, 0):
            yield classad.parse(condition)


def with_gpu(job: Ad, gpu: Ad) -> Ad:
    """The ad in which a condition on a GPU is evaluated."""
    return ChainMap(gpu, job)  # type: ignore[arg-type]  # nothing writes to it


def ports_of(job: Ad) -> dict[str, int] | None:
    """The port of each of the job's services. None if one of them has no valid port."""
    ports = {}
    for service in names_in(classad.lookup_string(SERVICES, job)):
        port = classad.lookup(service + PORT_SUFFIX, job)
        if not (service.isascii() and service.isidentifier()):
            return None
        if type(port) is not int or not 0 < port < 2**16:
            return None
        ports[service] = port
    return ports


def requests_in(names: Iterable[str]) -> set[str]:
    """Those of a job's attributes, in lower case, by which it may claim something."""
    requests = {name for name in names if name.startswith("request") or name == SERVICES.lower()}
    return requests - _NOT_CLAIMS


class Inventory:
    """A machine's GPUs and its own resources, as its ad lists them."""

    def __init__(self, machine: Ad) -> None:
        self.names = {name.lower(): name for name in own_resources(machine)}
        # The smallest first, which leaves the large ones for the jobs that need them.
        self.gpus = dict(sorted(gpus_of(machine).items(), key=lambda item: _memory_mb(item[1])))
        self.stock = Counter((GPUS, name) for name in self.gpus)
        for name in self.names:
            if units := names_in(classad.lookup_string(f"detected{name}", machine)):
                self.stock.update((name, unit) for unit in units)
            else:
                self.stock[name, ""] = policy.amount(name, machine, None, 0) or 0

    def claims_of(
        self, job: Ad, machine: Ad, now_s: int, known: Iterable[str] = ()
    ) -> tuple[Claim, ...] | None:
        """What the job claims here, or None if it asks for something that makes no sense.

        `known` are other machines' resources. Any further RequestName is just an attribute.
        """
        claims = []
        for name in dict.fromkeys((GPUS, *self.names, *sorted(known))):
            if (request := f"request{name}") not in job:
                continue
            amount = policy.amount(request, job, machine, now_s)
            if amount is None and classad.constant_value(job[request]) is not classad.UNDEFINED:
                return None
            if amount:
                claims.append(Claim(name, self._suiting(name, job, machine, now_s), amount))
        if SERVICES.lower() in job:
            if (ports := ports_of(job)) is None:
                return None
            claims += (Claim(PORT, (str(port),), 1) for port in dict.fromkeys(ports.values()))
        return tuple(claims)

    def _suiting(self, resource: str, job: Ad, machine: Ad, now_s: int) -> tuple[str, ...]:
        if resource != GPUS:
            return tuple(unit for name, unit in self.stock if name == resource)
        conditions = list(gpu_conditions(job))
        return tuple(
            name
            for name, gpu in self.gpus.items()
            if all(
                classad.is_true(classad.evaluate(condition, with_gpu(job, gpu), machine, now_s))
                for condition in conditions
            )
        )

    def suffices_for(self, job: Ad, machine: Ad, now_s: int, known: Iterable[str]) -> bool:
        """Whether the machine has what the job claims, once it has no other job."""
        claims = self.claims_of(job, machine, now_s, known)
        return claims is not None and all(claim.is_met_by(self.stock) for claim in claims)


def _memory_mb(gpu: Ad) -> int:
    return policy.amount("globalmemorymb", gpu, None, 0) or 0


def units_by_resource(assigned: Assigned) -> dict[str, str]:
    """The text of each AssignedName: the job's units of the resources that have named ones."""
    units: dict[str, list[str]] = {}
    for resource, unit, amount in assigned:
        if unit:
            units.setdefault(resource, []).extend([unit] * amount)
    return {resource: ",".join(names) for resource, names in units.items()}
