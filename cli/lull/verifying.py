"""Where `lull pin verify` gets its cases from: a log, a live Slurm, or the pool's desktops."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lull import pinning, submitting
from lull.client import Pool
from lull.cluster import Cluster, WaitTimeout
from lull.session import Refused, Session
from lull_events import requests, sightings
from lull_formats import classad
from lull_formats.errors import InputError, Origin, did_you_mean, excerpt
from lull_formats.text import MAX_FILE_BYTES
from lull_pinning import compact, flags, granting, slurm, transcripts
from lull_pinning.comparison import Comparison, Observation, compare
from lull_pinning.errors import PinningError
from lull_pinning.topology import Topology

Grid = Callable[[Topology], list[list[str]]]


def from_log(file: str, machine: str, topology: Topology, case: Sequence[str]) -> Comparison:
    """The programs' own output lies between srun's lines, and need not be text."""
    with Path(file).open("rb") as log:
        if len(data := log.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            advice = "Keep only the lines with 'cpu-bind' or 'srun:'."
            raise InputError("the log is too large", advice, Origin(file))
    try:
        observed = transcripts.read_verbose(data.decode(errors="replace"))
    except PinningError as error:
        return Comparison(machine, case, topology, "not run", [str(error)])
    return compare(machine, topology, case, observed)


def on_slurm(
    machine: str | None, topology: Topology | None, grid: Grid, program: list[str], timeout_s: int
) -> Iterator[Comparison]:
    nodes = slurm.nodes_needed(grid(compact.read("0/0:0")))  # which no machine's shape changes
    with slurm.allocation(nodes, timeout_s) as job:
        found = job.topology()
        for case in grid(topology or found):
            yield job.verify(machine or found.name, topology or found, case, program)


def on_pool(
    session: Session, names: Sequence[str], grid: Grid, program: list[str], timeout_s: int
) -> Iterator[Comparison]:
    """A job for each case and desktop. Whatever has not run in time is removed."""
    pool, queued = Pool(session), list[tuple[Comparison, Cluster]]()
    try:
        for topology in _desktops(session, names):
            for words in grid(topology):
                case = Comparison(topology.name, words, topology, "not run")
                try:
                    queued.append((case, pool.submit(_job(case, program))))
                except PinningError as error:
                    yield replace(case, verdict="not modelled", remarks=[str(error)])
        deadline = time.monotonic() + timeout_s
        for case, cluster in queued:
            yield _outcome(session, case, cluster, max(deadline - time.monotonic(), 0))
    finally:
        with contextlib.suppress(Refused):  # if none is left
            if queued:
                pool.remove(*(cluster for _, cluster in queued))


def _desktops(session: Session, names: Sequence[str]) -> list[Topology]:
    view = session.view()
    known = {name: one.topology for name, one in view.state.machines.items() if one.topology}
    for name in set(names) - known.keys():
        advice = did_you_mean(name, known, "'lull status' lists the desktops.")
        raise InputError(f"the pool has no desktop {excerpt(name)} that can pin", advice)
    takers = [
        classad.string_in(a["Machine"]) for a in view.machine_ads() if a["TakesJobs"] == "true"
    ]
    return [compact.read(known[name], name) for name in names or takers if name in known]


def _job(case: Comparison, program: list[str]) -> dict[str, object]:
    commands = flags.submit_commands(case.flags)
    job_flags = " ".join(f"--{name.replace('_', '-')}={text}" for name, text in commands.items())
    if not granting.grant(compact.write(case.topology), 0, job_flags):
        raise PinningError("The desktop's CPUs cannot hold these tasks, so no job would start.")
    # A shell finds the program on the desktop's own PATH, and then becomes it.
    arguments = ["-c", 'exec "$@"', "sh", *map(submitting.literally, program)]
    return {
        **commands,
        "executable": "/bin/sh",
        "arguments": arguments,
        "initialdir": "/",
        "request_cpus": 1,  # so that a low NUM_CPUS does not keep it waiting
        "requirements": f"Machine == {classad.quote(case.machine)}",
        "batch_name": "lull pin verify",
        "periodic_remove": "JobStatus == 5",
    }


def _outcome(session: Session, case: Comparison, cluster: Cluster, timeout_s: float) -> Comparison:
    try:
        [job] = cluster.wait(timeout_s)
    except WaitTimeout:
        return replace(case, remarks=[f"Job {cluster.id}.0 did not end in time. Raise --timeout."])
    reports = pinning.reports(session, {"cluster": cluster.id, "limit": 1})
    if not reports or job.exit_code != 0:
        return replace(case, remarks=[f"Job {job.id} failed. See 'lull events --job {job.id}'."])
    granted = compact.read(reports[0].topology, case.machine)
    found = compare(
        case.machine, granted, case.flags, Observation(sightings.unpack(reports[0].seen))
    )
    # On the whole desktop, a mask that has left the job's own CPUs can be drawn too.
    expected = found.expected and replace(found.expected, topology=case.topology)
    verdict = "not modelled" if found.verdict == "limited" else found.verdict
    return replace(found, topology=case.topology, expected=expected, verdict=verdict)


def publish(session: Session, cases: Sequence[Comparison]) -> None:
    for case in cases:
        if case.verdict in ("equal", "different"):
            shape = (case.machine, " ".join(case.flags), compact.write(case.topology))
            seen = sightings.pack(case.observed.sightings)
            request = requests.PublishPinning(*shape, seen, case.observed.refusal)
            session.demand(requests.decode(requests.encode(request)))
