"""Waiting for the jobs that a command names."""

from collections.abc import Callable, Iterable

from lull.client import recent
from lull.client.records import Job
from lull.client.selection import checked_target
from lull.client.session import Session
from lull.client.watch import Watch, deadline_after
from lull_events.model import ids


def wait_for(
    session: Session,
    targets: Iterable[str],
    timeout_s: float | None,
    show: Callable[[list[Watch]], None] = lambda watches: None,
) -> list[Job]:
    """Waits for the jobs named, or else the user's recent ones, and reports each hold reason once.

    `show` is called at least once a second.
    """
    deadline = deadline_after(timeout_s)
    wanted: dict[int, set[int | None]] = {}
    for cluster, proc in (ids.split_target(checked_target(target)) for target in targets):
        wanted.setdefault(cluster, set()).add(proc)
    wanted = wanted or {cluster: {None} for cluster in recent.clusters(session)}
    watches = [
        Watch(session, cluster, None if None in procs else {proc or 0 for proc in procs})
        for cluster, procs in sorted(wanted.items())
    ]
    jobs = []
    for watch in watches:
        jobs += watch.wait_until(deadline, report_holds=True, tick=lambda: show(watches))
    show(watches)
    recent.mark_reported(session, jobs)
    return jobs
