"""Placements that are allowed, and probably slower than their user thinks."""

from lull_pinning.masks import show_list
from lull_pinning.simulation import Placement
from lull_pinning.topology import cpu_mask


def warnings(placement: Placement) -> list[str]:
    cores = [cpu_mask(core) for core in placement.topology.cores]
    domains = placement.topology.domains.values()
    crowded: set[int] = set()
    for tasks in placement.nodes:
        users = [[task for task, mask in tasks.items() if mask & core] for core in cores]
        if not all(users):
            crowded.update(task for sharers in users if len(sharers) > 1 for task in sharers)
    spanning = [
        task
        for task, mask in enumerate(placement.masks)
        if sum(bool(mask & domain) for domain in domains) > 1
    ]

    found = []
    if crowded:
        found.append(
            f"Tasks {_some(sorted(crowded))} share cores while other cores are idle. "
            "Try --hint=nomultithread, or a larger -c with --cpu-bind=cores."
        )
    if spanning:
        subject = "Tasks {} span" if len(spanning) > 1 else "Task {} spans"
        found.append(
            f"{subject.format(_some(spanning))} NUMA domains, so some memory will be far away. "
            "Try --cpu-bind=cores, with a -c that divides a domain."
        )
    return found


def _some(tasks: list[int]) -> str:
    runs = show_list(tasks).split(",")
    return ",".join(runs[:12]) + (" and more" if runs[12:] else "")
