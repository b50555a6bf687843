"""The queue and the machines as the pages show them, read once for all who are watching."""

import threading
import time
from collections import Counter
from functools import cached_property
from typing import NamedTuple

from lull_events.model import ads, ids, job_groups, job_status, keys, queue_counts
from lull_events.model.measures import Sample
from lull_events.model.records import JobRecord, MachineRecord, Status
from lull_events.store import log, views
from lull_events.store.connection import PoolDown
from lull_formats import classad
from lull_services.web.calls import Call, Site

MACHINE_STATES = ("working", "yielding", "draining", "free", "owner", "aside", "asleep", "offline")

_FRESH_S = 1.5
_QUIET_S = 10.0  # with no new fact, only the load and the clock change
_READING_SHARE = 0.1  # the most of this service's time that refreshes may spend on reading
_BY_AD = {"Owner": "owner", "Unclaimed": "free", "Drained": "aside", "Preempting": "yielding"}
_BY_ACTIVITY = {"Suspended": "yielding", "Retiring": "draining"}


class Desktop(NamedTuple):
    name: str
    state: str
    ad: dict[str, str]
    jobs: list[JobRecord]
    record: MachineRecord

    @property
    def no_orders(self) -> str:
        return classad.string_in(self.ad.get("NoOrders"))

    def amount(self, name: str) -> int:
        """How much the machine offers, which is nothing while it is offline or asleep."""
        return int(self.ad[name]) if self.record.online else 0


class PoolSnapshot:
    def __init__(self, view: views.PoolView, began: float) -> None:
        self.state = view.state
        self.listed = queue_counts.materialized(view.state)  # as `condor_q` lists it
        self.tallies = self.listed.tallies()
        jobs, now_ms = view.state.jobs_by_machine(), time.time_ns() // 10**6
        self.desktops = {
            name: _desktop(machine, view.samples.get(name, Sample()), jobs[name], now_ms)
            for name, machine in sorted(view.state.machines.items())
        }
        self._read_at = time.monotonic()
        self._lasts_s = max(_FRESH_S, (self._read_at - began) / _READING_SHARE)

    def is_fresh(self, head: int, is_refresh: bool) -> bool:
        age_s = time.monotonic() - self._read_at
        is_current = self.state.position == head and age_s < _QUIET_S
        return is_current or (is_refresh and age_s < self._lasts_s)

    @cached_property
    def by_user(self) -> dict[str, Counter[Status]]:
        return queue_counts.by_user(self.state)

    @cached_property
    def held_back(self) -> dict[int, int]:
        """How many of a cluster's jobs its throttle keeps from being listed."""
        return {
            number: ids.size(procs) - ids.size(self.listed.procs[number])
            for number, procs in self.state.procs.items()
            if procs is not self.listed.procs[number]
        }

    @cached_property
    def causes(self) -> dict[int, str]:
        """Why queued jobs have failed, are held or were removed, by the cause's key."""
        shared = (job for alike in self.state.alike.values() for _, _, job in alike)
        troubled = (job for job in (*self.state.jobs.values(), *shared) if job.fate != "queued")
        examples = {job_status.cause_of(job): job for job in troubled}
        return {job_groups.cause_key(j): job_groups.common_cause(j) for j in examples.values()}

    @cached_property
    def places(self) -> set[str]:
        """The machines that queued jobs have been on, which may have been forgotten since."""
        return {job.last_place[0] for job in self.state.jobs.values() if job.last_place}

    @cached_property
    def machine_counts(self) -> dict[str, int]:
        counts = Counter(desktop.state for desktop in self.desktops.values())
        return {state: counts[state] for state in MACHINE_STATES}


def _desktop(machine: MachineRecord, sample: Sample, jobs: list[JobRecord], now_ms: int) -> Desktop:
    if not machine.is_in_pool:
        return Desktop(machine.name, "offline", machine.ad, jobs, machine)
    ad = ads.machine_ad(machine, sample, jobs, now_ms)
    if machine.asleep:
        return Desktop(machine.name, "asleep", ad, jobs, machine)
    claimed = _BY_ACTIVITY.get(classad.string_in(ad["Activity"]), "working")
    state = _BY_AD.get(classad.string_in(ad["State"]), claimed)
    return Desktop(machine.name, state, ad, jobs, machine)


_latest: dict[tuple[Site, bool], PoolSnapshot] = {}  # administrators see more of the owners
_reading = threading.Lock()


def take(call: Call) -> PoolSnapshot:
    """A snapshot with all that was acknowledged before the call. A refresh may get an older one."""
    connection = call.connection
    head, audience = log.head(connection), (call.site, connection.token.principal.role == "admin")
    if (known := _latest.get(audience)) and known.is_fresh(head, call.is_refresh):
        return known
    views.catch_up(connection, keys.QUEUE_VIEW)
    with _reading:
        if (known := _latest.get(audience)) and known.is_fresh(head, call.is_refresh):
            return known
        began = time.monotonic()
        if not (view := views.read_stored_pool(connection)):
            raise PoolDown("the queue view is being rebuilt. Try again in a moment.")
        _latest[audience] = PoolSnapshot(view, began)
        return _latest[audience]
