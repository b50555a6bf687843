"""Sends job log events and notices of returned files to each job's home, the submit machine.

The home writes them, since the server never touches users' files. `lull replay` does not reset this
projection, or the events would be written twice.
"""

import posixpath
from collections.abc import Iterator

import msgspec

from lull_events.model import agents, facts, keys
from lull_events.model.checkpoints import change_list_name
from lull_events.model.measures import Usage, size_of
from lull_events.model.reason_codes import Code
from lull_events.model.records import Attempt, ClusterRecord, Delivery, OutputDelivery, PoolState
from lull_events.store import views
from lull_events.store.connection import Command, Connection
from lull_formats import classad, joblog, paths, slotless
from lull_formats.errors import InputError
from lull_formats.transfer.domains import UNMANAGED
from lull_formats.transfer.plans import REASON, SPOOLED, Destination
from lull_services.state.apply import Change, Step

_EVENTS_PER_DELIVERY = 2000
_JOBS_PER_TRANSACTION = 10_000  # Redis serves nobody while it stores their events
_MOST_UNSTORED = 1000
_ENDS_WITHOUT_RESULT = (facts.JobPreempted, facts.JobExited)
_INPUT_FAILURES = (Code.TransferInputError, Code.MaxTransferInputSizeExceeded)
_OUTPUT_FAILURES = (Code.TransferOutputError, Code.MaxTransferOutputSizeExceeded)
_NOWHERE = joblog.Place("scheduler", 0, 0, 0)  # where a workflow runs, or a job is skipped


class JobLogs:
    name = "job-logs"
    gather_s = 0.002  # shorter than any job, so that a job's last event is not delayed
    _progress = keys.JOB_LOGS_PROGRESS

    def __init__(self) -> None:
        # The position in Redis, and the one reached. Facts that post nothing are safe to read
        # again, so their position is seldom stored, which saves Redis a sync.
        self._stored = self._reached = -1

    def stored_position(self, connection: Connection) -> int | None:
        stored = views.stored_progress(connection, self._progress)
        if stored is None:
            return None
        if stored != self._stored:
            self._stored = self._reached = stored
        return self._reached

    def clear(self, connection: Connection) -> None:
        self._stored = self._reached = 0
        views.reset_progress(connection, self._progress, 0)

    def select(self, state: PoolState, steps: list[Step]) -> None:
        """The steps are enough."""

    def write(
        self, connection: Connection, position: int, steps: list[Step], selected: None
    ) -> None:
        first = jobs = 0
        for stop, step in enumerate(steps[:-1], 1):
            if (jobs := jobs + _jobs_in(step)) >= _JOBS_PER_TRANSACTION:
                self._post(connection, step.logged.position, steps[first:stop])
                first, jobs = stop, 0
        self._post(connection, position, steps[first:])

    def _post(self, connection: Connection, position: int, steps: list[Step]) -> None:
        deliveries = [
            delivery
            for step in steps
            if any(map(_has_files, step.changes))
            for delivery in (*_output_deliveries(step), *_change_list_deletions(step))
        ]
        deliveries += _log_deliveries(steps)
        commands = [command for one in deliveries for command in _posting(*one, position)]
        if commands or position > self._stored + _MOST_UNSTORED:
            connection.transaction([*commands, views.mark_progress(self._progress, position)])
            self._stored = position
        self._reached = position


def _jobs_in(step: Step) -> int:
    fact = step.logged.fact
    return fact.ads.count if isinstance(fact, facts.JobsSubmitted) else step.job_count


def _posting(domain: str, delivery: Delivery, position: int) -> list[Command]:
    entry = (f"{position}-*", "v1", msgspec.json.encode(delivery))
    if agents.serves(domain):  # whose machine may never return
        key = keys.home(agents.name_of(delivery.owner, domain))
        return [("XADD", key, *entry), ("EXPIRE", key, agents.KEPT_DAYS * 86_400)]
    # A job may name any domain, and one with a slash could be another user's agent.
    has_home = not domain.startswith(UNMANAGED) and "/" not in domain
    return [("XADD", keys.home(domain), *entry)] if has_home else []


def _log_deliveries(steps: list[Step]) -> Iterator[tuple[str, Delivery]]:
    """The events, in order within each log. Very many alike ones are one event and a count."""
    texts: dict[tuple[str, str, str], list[str]] = {}

    def gathered(log: tuple[str, str, str]) -> Iterator[tuple[str, Delivery]]:
        parts = texts.pop(log, [])
        for start in range(0, len(parts), _EVENTS_PER_DELIVERY):
            yield log[0], Delivery(*log[1:], "".join(parts[start : start + _EVENTS_PER_DELIVERY]))

    for step in steps:
        if isinstance(step.logged.fact, facts.JobMatched):  # which has no event
            continue
        if (cluster := step.cluster) and cluster.ads.has("UserLog"):
            for proc, text, count in _counted_events(step, cluster):
                if path := cluster.string("UserLog", proc):
                    log = (cluster.string("FileSystemDomain", proc), cluster.owner, path)
                    if count > _EVENTS_PER_DELIVERY:
                        yield from gathered(log)
                        yield log[0], Delivery(*log[1:], text, jobs=count)
                    else:
                        texts.setdefault(log, []).append(text)
    for log in list(texts):
        yield from gathered(log)


def _counted_events(step: Step, cluster: ClusterRecord) -> Iterator[tuple[int, str, int]]:
    """Like `events`, with the number of jobs for which each stands."""
    is_submission = isinstance(step.logged.fact, facts.JobsSubmitted)
    is_large = max(step.counts, default=cluster.ads.count * is_submission) > _EVENTS_PER_DELIVERY
    if not (is_large and {*cluster.ads.varying()}.isdisjoint(("FileSystemDomain", "UserLog"))):
        yield from ((proc, text, 1) for proc, text in events(step, cluster))
    elif is_submission:
        yield *next(events(step, cluster)), cluster.ads.count
    else:
        for change, count in step.counted():
            is_one = count > _EVENTS_PER_DELIVERY
            part = step._replace(changes=(change,), counts=() if is_one else (count,))
            yield from ((*event, count if is_one else 1) for event in events(part, cluster))


def _has_files(change: Change) -> bool:
    job = change.after
    return bool(job.undelivered or job.checkpoints_made or job.checkpoint_error)


def _output_deliveries(step: Step) -> Iterator[tuple[str, Delivery]]:
    """A spooled job's result waits for its user. Its other attempts' files are delivered."""
    fact, cluster = step.logged.fact, step.cluster
    if not (cluster and isinstance(fact, facts.AboutAttempt)):
        return
    [(_, job)] = step.changes
    if not (stored := job.undelivered) or stored.attempt.number != fact.attempt:
        return
    is_spooled = cluster.ads.cell(SPOOLED, proc := job.proc)
    if isinstance(fact, _ENDS_WITHOUT_RESULT if is_spooled else facts.JobOutputStored):
        try:
            to = Destination.of(classad.LazyAd(cluster.ads.row(proc)))
        except InputError:
            return  # `lull fetch` reports the error
        files = OutputDelivery(job.id, fact.attempt, stored.digest, stored.size, to, stored.saves)
        home = cluster.string("FileSystemDomain", proc)
        yield home, Delivery(cluster.owner, output_delivery=files)


def _change_list_deletions(step: Step) -> Iterator[tuple[str, Delivery]]:
    """Ask the home to delete the change lists that a finished job's checkpoints left.

    The desktop cannot do so, since it does not know whether the job will be restored.
    """
    cluster = step.cluster
    for before, after in step.changes:
        was_dumped = after.checkpoints_made or after.checkpoint_error
        if cluster and was_dumped and after.is_over and not before.is_over:
            proc = after.proc
            if not cluster.ads.cell(REASON, proc):
                folder = cluster.string("Iwd", proc)
                streams = (paths.resolved(folder, cluster.string(n, proc)) for n in ("Out", "Err"))
                folders = sorted({folder, *map(posixpath.dirname, streams)})
                lists = [posixpath.join(one, change_list_name(after.id)) for one in folders]
                home = cluster.string("FileSystemDomain", proc)
                yield home, Delivery(cluster.owner, unwanted=lists)


def events(step: Step, cluster: ClusterRecord) -> Iterator[tuple[int, str]]:
    """Yields the proc and the job log's text, for each job that the step is about."""
    at_s = facts.happened_ms(step.logged) // 1000
    if isinstance(step.logged.fact, facts.JobsSubmitted):
        for proc in range(cluster.ads.count):
            host = cluster.string("FileSystemDomain", proc)
            yield proc, joblog.Writer(cluster.id, proc, at_s).submitted(host)
    if isinstance(step.logged.fact, facts.WorkflowBegan):
        yield 0, joblog.Writer(cluster.id, 0, at_s).executing(_NOWHERE)
    for change in step.each_change():
        proc = change.after.proc
        writer = joblog.Writer(cluster.id, proc, at_s)
        text = "".join(map(writer.note, _about_files(step.logged.fact, change)))
        text += _about_transfers(writer, step.logged.fact, change)
        text += _about_attempt(writer, step.logged.fact, change)
        text += _about_end(writer, step.logged.fact, cluster, change)
        text += _about_fate(writer, step, change)
        if text:
            yield proc, text


def _about_files(fact: facts.Fact, change: Change) -> list[str]:
    before, after = change
    if isinstance(fact, facts.JobOutputDelivered):
        old, new = before.undelivered, after.undelivered
        is_new = old and new and new.trouble != old.trouble
        waiting = f"Its files wait on the server for 'lull fetch', since {fact.trouble}"
        return fact.notes + [waiting] * bool(is_new)
    if before.undelivered and (
        not after.undelivered or after.undelivered.attempt != before.undelivered.attempt
    ):
        why = "the job was removed" if isinstance(fact, facts.JobsCleared) else "it has run again"
        number = before.undelivered.attempt.number
        return [f"The files that attempt {number} left on the server are given up, since {why}"]
    return []


def _about_transfers(writer: joblog.Writer, fact: facts.Fact, change: Change) -> str:
    """A transfer is logged once it is over, since a desktop may yet decline a job that it gets."""
    before, after = change
    if (attempt := before.attempt) is None:
        return ""
    has_fetched = isinstance(fact, facts.JobStarted) and after.output_is_away
    if has_fetched or (isinstance(fact, facts.JobNotStarted) and fact.code in _INPUT_FAILURES):
        began = writer._replace(at_s=min(attempt.matched_ms // 1000, writer.at_s))
        return began.started_input(_place(attempt)) + writer.finished_input()
    if isinstance(fact, facts.JobCompleted | facts.JobExited | facts.JobPreempted):
        is_evicted = isinstance(fact, facts.JobPreempted) and fact.code not in _OUTPUT_FAILURES
        if fact.usage.sent and not is_evicted:
            began = writer._replace(at_s=writer.at_s - fact.usage.sending_ms // 1000)
            goes_on = isinstance(fact, facts.JobCompleted)
            return began.started_output() + ("" if goes_on else writer.finished_output())
    return ""


def _about_end(
    writer: joblog.Writer, fact: facts.Fact, cluster: ClusterRecord, change: Change
) -> str:
    """A job's end is logged after delivery, since a reader of the log then opens its files.

    A spooled job's files are delivered only when that reader asks for them.
    """
    before, after = change
    if after.fate != "completed" and before.fate != "completed":
        return ""
    is_spooled = cluster.ads.cell(SPOOLED, after.proc)
    if isinstance(fact, facts.JobCompleted) and before.attempt and (after.is_final or is_spooled):
        attempt, run = before.attempt, fact.usage
    elif before.fate == "completed" and before.undelivered and after.is_final and not is_spooled:
        attempt, run = before.undelivered.attempt, before.undelivered.usage
    else:
        return ""
    place, total = _place(attempt), _used(after.usage)
    end = writer.terminated(after.exit_code, after.signal, place, _used(run), total)
    return writer.finished_output() + end if run.sent else end


def _about_attempt(writer: joblog.Writer, fact: facts.Fact, change: Change) -> str:
    before, after = change
    if isinstance(fact, facts.WorkflowEnded) and after.fate == "completed":
        nothing = _used(Usage())
        return writer.terminated(fact.exit_code, None, _NOWHERE, nothing, nothing)
    if isinstance(fact, facts.JobCheckpointDropped):
        return writer.note(fact.reason)
    if (attempt := before.attempt) is None:
        return ""
    place = _place(attempt)
    match fact:
        case facts.JobStarted():
            return writer.executing(place)
        case facts.JobPaused() if attempt.started:  # before that, only its transfer is frozen
            return writer.suspended(fact.processes)
        case facts.JobResumed() if attempt.started:
            return writer.unsuspended()
        case facts.JobNoted():
            return writer.note(fact.text)
        case facts.JobStartFailed():
            failure = f"Failed to start on {fact.machine}, and tries another machine"
            return writer.note(f"{failure}: {fact.reason}")
        case facts.JobPreempted():
            thawed = writer.unsuspended() if attempt.paused else ""
            return thawed + writer.evicted(fact.reason, place, _used(fact.usage), bool(fact.saved))
        case facts.JobCheckpointed():
            return writer.checkpointed(fact.reason, fact.size, _used(fact.usage))
        case facts.JobCheckpointFailed() | facts.JobRestoreFailed():
            return writer.note(after.checkpoint_error)
        case facts.JobRestored():
            held = joblog.span(fact.holds_ms // 1000)
            note = writer.note(f"Restored from a checkpoint of {fact.origin}, which holds {held}")
            return note + (writer.note(after.checkpoint_error) if fact.put_back else "")
        case facts.JobExited():
            run = _used(fact.usage)
            return writer.requeued(fact.exit_code, fact.signal, fact.reason, place, run)
    return ""


def _about_fate(writer: joblog.Writer, step: Step, change: Change) -> str:
    """Words a hold, release, removal or skip. As in HTCondor, only after the job has stopped."""
    before, after = change
    fact = step.logged.fact
    if isinstance(fact, facts.JobOutputDelivered | facts.JobsCleared):
        return ""
    if isinstance(fact, facts.JobsSkipped):
        is_up_to_date = step.cluster and step.cluster.ads.cell(slotless.UP_TO_DATE, after.proc)
        nothing = _used(Usage())
        end = writer.terminated(fact.exit_code, fact.signal, _NOWHERE, nothing, nothing)
        return writer.up_to_date() + end if is_up_to_date else end
    if isinstance(fact, facts.JobsReleased):
        return "" if before.attempt else writer.released(fact.reason)
    if after.attempt is None and after.fate == "held":
        return writer.held(after.reason or "", *(after.hold_code or (0, 0)))
    if after.is_over and after.fate == "removed":
        return writer.aborted(after.reason or "")
    return ""


def _place(attempt: Attempt) -> joblog.Place:
    return joblog.Place(
        attempt.machine, attempt.slot, attempt.cpus, attempt.memory_mb, attempt.gpus
    )


def _used(usage: Usage) -> joblog.Used:
    return joblog.Used(
        usage.wall_ms // 1000,
        usage.user_cpu_ms // 1000,
        usage.system_cpu_ms // 1000,
        -(-usage.peak_memory_kb // 1024),
        size_of(usage.sent),
        size_of(usage.received),
    )
