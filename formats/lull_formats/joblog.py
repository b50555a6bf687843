"""HTCondor's job event log: writing its events, and reading them back."""

import re
import time
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

END_OF_EVENT = "...\n"
NOTE_BYTES = 940

_HEADER = re.compile(r"^(\d{3}) \((\d{1,18})\.(\d{1,18})\.\d+\) \S+ \S+ (.*)", re.MULTILINE)


class Code(IntEnum):
    SUBMITTED = 0
    EXECUTING = 1
    CHECKPOINTED = 3
    EVICTED = 4
    TERMINATED = 5
    GENERIC = 8
    ABORTED = 9
    SUSPENDED = 10
    UNSUSPENDED = 11
    HELD = 12
    RELEASED = 13
    FILE_TRANSFER = 40
    DATAFLOW_SKIPPED = 46


class Place(NamedTuple):
    machine: str
    slot: int
    cpus: int
    memory_mb: int
    gpus: tuple[str, ...] = ()


class Used(NamedTuple):
    wall_s: int
    user_cpu_s: int
    system_cpu_s: int
    memory_mb: int
    sent: int = 0  # bytes
    received: int = 0


class Writer(NamedTuple):
    """Events of one job at one moment."""

    cluster: int
    proc: int
    at_s: int

    def submitted(self, host: str) -> str:
        return self._event(Code.SUBMITTED, f"Job submitted from host: {_address(host)}")

    def executing(self, place: Place) -> str:
        return self._event(
            Code.EXECUTING,
            f"Job executing on host: {_address(place.machine)}",
            f"SlotName: slot{place.slot}@{place.machine}",
            f"Cpus = {place.cpus}",
            *[f"GPUs = {len(place.gpus)}"] * bool(place.gpus),
            f"Memory = {place.memory_mb}",
        )

    def started_input(self, place: Place) -> str:
        host = f"Transferring to host: {_address(place.machine)}"
        return self._event(Code.FILE_TRANSFER, "Started transferring input files", host)

    def finished_input(self) -> str:
        return self._event(Code.FILE_TRANSFER, "Finished transferring input files")

    def started_output(self) -> str:
        return self._event(Code.FILE_TRANSFER, "Started transferring output files")

    def finished_output(self) -> str:
        return self._event(Code.FILE_TRANSFER, "Finished transferring output files")

    def suspended(self, processes: int) -> str:
        detail = f"Number of processes actually suspended: {processes}"
        return self._event(Code.SUSPENDED, "Job was suspended.", detail)

    def unsuspended(self) -> str:
        return self._event(Code.UNSUSPENDED, "Job was unsuspended.")

    def checkpointed(self, reason: str, size: int, run: Used) -> str:
        sent = f"{size}  -  Run Bytes Sent By Job For Checkpoint"
        details = (*_cpu_times("Run", run), sent, f"Reason: {_one_line(reason)}")
        return self._event(Code.CHECKPOINTED, "Job was checkpointed.", *details)

    def note(self, text: str) -> str:
        """A generic event, or several, since HTCondor reads at most 1,023 bytes of each."""
        rest, events = (text if text.isprintable() else _one_line(text)).strip(), list[str]()
        while rest:
            part = rest[:NOTE_BYTES].encode()[:NOTE_BYTES].decode(errors="ignore")
            is_marked = bool(events) or part.startswith("...")  # which would end the event
            events.append(self._event(Code.GENERIC, "+ " * is_marked + part))
            rest = rest[len(part) :]
        return "".join(events)

    def evicted(self, reason: str, place: Place, run: Used, checkpointed: bool = False) -> str:
        return self._event(
            Code.EVICTED,
            "Job was evicted.",
            "(1) Job was checkpointed." if checkpointed else "(0) CPU times",
            *_cpu_times("Run", run),
            *_bytes_moved("Run", run),
            f"Reason: {_one_line(reason)}",
            *_resources(place, run),
        )

    def requeued(
        self, exit_code: int | None, signal: int | None, reason: str, place: Place, run: Used
    ) -> str:
        """An exit with a retry. It is written as an eviction, so that readers keep waiting."""
        return self._event(
            Code.EVICTED,
            "Job was evicted.",
            "(0) Job terminated and was requeued",
            *_cpu_times("Run", run),
            *_bytes_moved("Run", run),
            *_outcome(exit_code, signal),
            _one_line(reason),
            *_resources(place, run),
        )

    def terminated(
        self, exit_code: int | None, signal: int | None, place: Place, run: Used, total: Used
    ) -> str:
        return self._event(
            Code.TERMINATED,
            "Job terminated.",
            *_outcome(exit_code, signal),
            *_cpu_times("Run", run),
            *_cpu_times("Total", total),
            *_bytes_moved("Run", run),
            *_bytes_moved("Total", total),
            *_resources(place, run),
        )

    def up_to_date(self) -> str:
        return self._event(Code.DATAFLOW_SKIPPED, "Dataflow job was skipped.")

    def aborted(self, reason: str) -> str:
        return self._event(Code.ABORTED, "Job was aborted.", _one_line(reason))

    def held(self, reason: str, code: int, subcode: int) -> str:
        codes = f"Code {code} Subcode {subcode}"
        return self._event(Code.HELD, "Job was held.", _one_line(reason), codes)

    def released(self, reason: str) -> str:
        return self._event(Code.RELEASED, "Job was released.", _one_line(reason))

    def _event(self, code: Code, headline: str, *details: str) -> str:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(self.at_s))
        header = f"{code:03} ({self.cluster:03}.{self.proc:03}.000) {when} {headline}"
        return "\n\t".join((header, *details)) + "\n" + END_OF_EVENT


def for_each_job(first_event: str, jobs: int) -> str:
    """The same event for so many neighbouring jobs."""
    if jobs == 1 or not (found := re.search(r"\.([0-9]+)\.000\)", first_event)):
        return first_event
    before, first, after = first_event[: found.start()], int(found[1]), first_event[found.end() :]
    return "".join([f"{before}.{proc:03}.000){after}" for proc in range(first, first + jobs)])


def span(seconds: int) -> str:
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _one_line(text: str) -> str:
    """Puts a reason on one line, so that a user's text cannot forge an event."""
    return " ".join(text.replace("\0", " ").split())


def _address(host: str) -> str:
    """A host in HTCondor's address form. Only the alias matters, since no port is open."""
    return f"<0.0.0.0:0?alias={_one_line(host[:255])}>"


def _outcome(exit_code: int | None, signal: int | None) -> list[str]:
    if signal:
        return [f"(0) Abnormal termination (signal {signal})", "(0) No core file"]
    return [f"(1) Normal termination (return value {exit_code or 0})"]


def _cpu_times(span: str, used: Used) -> Iterator[str]:
    def clock(seconds: int) -> str:
        days, hours = divmod(seconds // 3600, 24)
        return f"{days} {hours:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"

    yield f"\tUsr {clock(used.user_cpu_s)}, Sys {clock(used.system_cpu_s)}  -  {span} Remote Usage"
    yield f"\tUsr 0 00:00:00, Sys 0 00:00:00  -  {span} Local Usage"


def _bytes_moved(span: str, used: Used) -> Iterator[str]:
    yield f"{used.sent}  -  {span} Bytes Sent By Job"
    yield f"{used.received}  -  {span} Bytes Received By Job"


def _resources(place: Place, used: Used) -> Iterator[str]:
    def row(name: str, used: object = "", given: object = "") -> str:
        return f"   {name:<20} : {used:>8} {given:>8} {given:>9} "

    yield "Partitionable Resources :    Usage  Request Allocated " + "Assigned" * bool(place.gpus)
    yield row("Cpus", "", place.cpus)
    if place.gpus:
        yield row("GPUs", "", len(place.gpus)) + f'"{_one_line(",".join(place.gpus))}"'
    yield row("Memory (MB)", used.memory_mb, place.memory_mb)
    yield row("TimeExecute (s)", used.wall_s)


class Event(NamedTuple):
    code: int
    cluster: int
    proc: int
    headline: str
    text: str


def read_events(data: bytes) -> tuple[list[Event], bytes]:
    """The whole events in the data, and the start of one that is still being written."""
    *pieces, unfinished = re.split(rb"(?m)(^\.\.\.\r?\n)", data)
    blocks = (body + end for body, end in zip(pieces[::2], pieces[1::2], strict=True))
    headers = filter(None, (_HEADER.search(block.decode(errors="replace")) for block in blocks))
    events = [Event(int(h[1]), int(h[2]), int(h[3]), h[4].rstrip(), h.string) for h in headers]
    return events, unfinished
