"""The list of jobs: those that fit a search, in the queue and in the history."""

import re
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from lull_events.model import ids, job_command, job_groups, job_status, keys
from lull_events.model.records import ClusterRecord, JobRecord
from lull_events.store import views
from lull_formats import classad
from lull_services.projections import history, history_search, job_kinds
from lull_services.projections.history_search import Search
from lull_services.storage.sqlite import reading
from lull_services.web import pages, pool_snapshot, search, targets
from lull_services.web.calls import Call
from lull_services.web.pool_snapshot import PoolSnapshot

_UNDER_WAY = ("running", "suspended", "idle", "held")
_ENDED = ("failed", "completed", "removed")
# Each tab's states in the queue, and in the history. A job that has ended may still be queued.
_TABS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "all": (_UNDER_WAY + _ENDED, _ENDED),
    "queue": (_UNDER_WAY + _ENDED, ()),
    **{state: ((state,), ()) for state in _UNDER_WAY},
    "finished": (_ENDED, _ENDED),
    **{state: ((state,), (state,)) for state in _ENDED},
}
_TARGET = re.compile(r"[0-9]{1,12}(\.[0-9]{1,12})?")
_PATIENCE_S = 1
_CAUSES_SEARCHED = 2000
_FROM_SLOT = re.compile(r"\AError from slot\S+: ")


class Listed(NamedTuple):
    cluster: ClusterRecord
    record: JobRecord

    def cell(self, name: str) -> str | None:
        return self.cluster.ads.cell(name, self.record.proc)

    def text(self, name: str) -> str:
        return classad.string_in(self.cell(name))

    @property
    def name(self) -> str:
        return job_kinds.name_of(self.cluster, self.record.proc)

    @property
    def command(self) -> str:
        return job_command.command_of(self.cluster, self.record.proc)

    @property
    def state(self) -> str:
        return job_status.state_of(self.cluster, self.record)

    @property
    def machine(self) -> str | None:
        return job_kinds.place_of(self.record)[0] or None

    @property
    def trouble(self) -> str:
        """Why it has failed, is held or was removed. Every member may see that."""
        is_trouble = self.state in ("failed", "held", "removed")
        return job_status.cause_of(self.record) if is_trouble else ""

    @property
    def brief_trouble(self) -> str:
        """Without the slot in front, which would fill the room that a list has for it."""
        return _FROM_SLOT.sub("", self.trouble)


@contextmanager
def history_at(call: Call, now: PoolSnapshot) -> Iterator[sqlite3.Connection]:
    """The history, no older than the snapshot. It stays the same while it is read."""
    if not _is_history_current(call, now):
        views.catch_up(call.connection, keys.HISTORY_VIEW)
    with reading(call.site.folder.history) as database:
        database.execute("BEGIN")
        yield database


def listing(call: Call) -> Response:
    began_s, asked = time.monotonic(), call.request.query_params
    typed, user, target = (asked.get(name, "").strip() for name in ("q", "user", "id"))
    if target and not _TARGET.fullmatch(target):
        raise HTTPException(400, "Give a cluster's number, such as 12, or a job's, such as 12.0.\n")
    tab = call.choice("state", _TABS) or ("all" if "q" in asked or target else "queue")
    now = pool_snapshot.take(call)
    if job := _job_named(call, now, target, typed):
        return RedirectResponse(f"/jobs/{job}", 303)
    in_queue, in_history = _TABS[tab]
    with ExitStack() as stack:
        # The queue can be shown while the history is being rebuilt, as after an upgrade.
        is_read = in_history or _is_history_current(call, now)
        past = stack.enter_context(history_at(call, now)) if is_read else None
        wanted = _parse(typed, now, past)._replace(user=user, cause=call.number("cause"))
        if target:
            only = frozenset([int(target)])
            within = only if wanted.clusters is None else wanted.clusters
            singly = tuple(job for job in wanted.jobs if ids.split_id(job)[0] in only)
            wanted = wanted._replace(clusters=only & within, jobs=singly)
        left = history_search.left_after(past, now.state.position) if past else {}
        queued = search.QueueSearch(now, wanted, left)
        jobs, workflows = queued.count(of_workflows=False), queued.count(of_workflows=True)
        ended = history_search.counts(past, wanted) if past else Counter()
        first_ended = _sum(jobs + workflows, in_queue)
        named = []
        for one in _named_singly(call, wanted):
            (ended if one.record.has_left else jobs)[one.state] += 1
            named += [one] * (one.state in (in_history if one.record.has_left else in_queue))
        paging = pages.Paging.of(call, _sum(jobs + workflows, in_queue) + _sum(ended, in_history))
        rows, skip = named[paging.start :], max(paging.start - len(named), 0)
        rows += (
            Listed(*one) for one in islice(queued.jobs(in_queue, skip), pages.PER_PAGE - len(rows))
        )
        if past and (room := paging.stop - paging.start - len(rows)):
            rows += _from_history(past, wanted, in_history, skip - first_ended, room)
        numbers = [n for n in sorted(wanted.clusters or ()) if _is_cluster(now, past, n)]
    return pages.page(
        call,
        "jobs.html",
        rows=rows,
        paging=paging,
        tab=tab,
        counts={
            name: _sum(jobs, queue) + _sum(ended, gone) if past or not gone else None
            for name, (queue, gone) in _TABS.items()
        },
        workflows={name: _sum(workflows, queue) for name, (queue, _) in _TABS.items()},
        held_back=queued.held_back() if "idle" in in_queue else 0,
        typed=typed,
        target=target,
        wanted=wanted,
        clusters=numbers,
        machines=_machines(wanted, now),
        refresh_s=pages.refresh_s(began_s),
    )


def _named_singly(call: Call, wanted: Search) -> Iterator[Listed]:
    for job in wanted.jobs:
        with suppress(HTTPException):  # its cluster has no such job
            if search.fits(wanted, *(found := targets.find(call, *ids.split_id(job)))):
                yield Listed(*found)


def _is_history_current(call: Call, now: PoolSnapshot) -> bool:
    progress = keys.progress(keys.HISTORY_VIEW)
    return views.reaches(call.connection, progress, now.state.position, _PATIENCE_S)


def _job_named(call: Call, now: PoolSnapshot, target: str, typed: str) -> str | None:
    """What was typed is taken for a name, such as 3.11, if there is no such job."""
    if "." not in (text := target or typed) or not _TARGET.fullmatch(text):
        return None
    cluster, proc = ids.split_id(text)
    if not (target or now.state.job(cluster, proc)):
        views.catch_up(call.connection, keys.HISTORY_VIEW)
        if not history.read_job(call.site.folder.history, cluster, proc):
            return None
    return ids.job_id(cluster, proc)


def _parse(typed: str, now: PoolSnapshot, past: sqlite3.Connection | None) -> Search:
    if not typed:
        return Search()
    users, machines, causes = set(now.by_user), {*now.desktops, *now.places}, dict(now.causes)
    if past:
        users |= history_search.known(past, "user")
        machines |= history_search.known(past, "machine")
        for key, serial in history_search.cause_examples(past, _CAUSES_SEARCHED):
            causes[key] = job_groups.common_cause(history.read_serial(past, serial))
    if "." in typed and _TARGET.fullmatch(typed):  # `_job_named` has found no such job
        typed = f'"{typed}"'
    return search.parse(typed, users, machines, partial(_is_cluster, now, past), causes)


def _is_cluster(now: PoolSnapshot, past: sqlite3.Connection | None, number: int) -> bool:
    return number in now.state.clusters or bool(past and history.has_cluster(past, number))


def _sum(tally: Counter[str], states: tuple[str, ...]) -> int:
    return sum(tally[state] for state in states)


def _from_history(
    past: sqlite3.Connection, wanted: Search, states: tuple[str, ...], skip: int, room: int
) -> Iterator[Listed]:
    cluster_of = cache(partial(history.read_cluster, past))
    for serial in islice(
        history_search.latest_first(past, wanted, states, max(skip, 0), room), room
    ):
        job = history.read_serial(past, serial)
        if cluster := cluster_of(ids.split_id(job.id)[0]):
            yield Listed(cluster, job)


def _machines(wanted: Search, now: PoolSnapshot) -> list[pool_snapshot.Desktop]:
    names = sorted({name for word in wanted.words for name in word.machines} & now.desktops.keys())
    return [now.desktops[name] for name in names]


ROUTES = {"/jobs": listing}
