"""Runs the cases of `lull pin verify`: from a log, on a live Slurm, or on the pool's desktops."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import click

from lull.api import Pool
from lull.client import pinning
from lull.client.session import Refused, Session
from lull.client.watch import WaitTimeout
from lull.submit import submission
from lull.submit.cluster import Cluster
from lull_events.model import observed_masks, requests
from lull_formats import classad
from lull_formats.errors import InputError, Origin, did_you_mean, excerpt
from lull_formats.text import MAX_FILE_BYTES
from lull_pinning import compact, cpu_grant, flags, grids, slurm, transcripts
from lull_pinning.allocation import task_count
from lull_pinning.comparison import Comparison, Observation, compare
from lull_pinning.errors import PinningError
from lull_pinning.topology import Topology

Cases = list[list[str]] | None  # without any, the standard grid of each machine

_TOPOLOGY = ("(topology)",)  # in place of flags, where the machine itself is compared
_UNSEEN = compact.read("0/0:0", "slurm")  # a placeholder if Slurm allocated no node


def from_log(file: str, machine: str, topology: Topology, case: Sequence[str]) -> Comparison:
    """Reads a case from srun's log, in which the programs' own output need not be text."""
    try:
        with click.open_file(file, "rb") as log:
            data = log.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}", "Check the path.") from None
    if len(data) > MAX_FILE_BYTES:
        advice = "Keep only the lines with 'cpu-bind' or 'srun:'."
        raise InputError("the log is too large", advice, Origin(file))
    try:
        observed = transcripts.read_verbose(data.decode(errors="replace"))
    except PinningError as error:
        return Comparison(machine, case, topology, "not run", [str(error)])
    return compare(machine, topology, case, observed)


def on_slurm(
    machine: str | None, stated: Topology | None, given: Cases, program: list[str], timeout_s: int
) -> Iterator[Comparison]:
    """Runs the cases on Slurm. One that gets no job is skipped, and the others still run."""
    checked = set[str]()
    for size, cases in ({1: []} if given is None else slurm.by_nodes(given)).items():
        with contextlib.ExitStack() as stack:
            try:
                job = stack.enter_context(slurm.allocation(size, timeout_s))
                nodes = job.topologies()
            except PinningError as error:
                for case in cases or [["(standard grid)"]]:
                    yield Comparison(machine or "slurm", case, _UNSEEN, "not run", [str(error)])
                continue
            topology = stated or nodes[0]
            for node in nodes:
                if node.name not in checked and (remarks := node.differences(topology)):
                    checked.add(node.name)
                    yield Comparison(node.name, _TOPOLOGY, node, "different", remarks)
            for case in cases or grids.standard(topology):
                yield job.verify(machine or nodes[0].name, topology, case, program)


def on_pool(
    session: Session, names: Sequence[str], given: Cases, program: list[str], timeout_s: int
) -> Iterator[Comparison]:
    """Runs a job for each case and desktop, and removes those that have not run in time."""
    pool, queued = Pool(session), list[tuple[Comparison, Cluster]]()
    try:
        for topology in _desktops(session, names):
            for words in grids.standard(topology) if given is None else given:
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
    tasks = task_count(case.topology, flags.parse(case.flags), 1)
    commands = flags.submit_commands(case.flags, tasks)
    job_flags = " ".join(f"--{name.replace('_', '-')}={text}" for name, text in commands.items())
    if not cpu_grant.grant(compact.write(case.topology), 0, job_flags):
        raise PinningError("The desktop's CPUs cannot hold these tasks, so no job would start.")
    # A shell finds the program on the desktop's own PATH, and then becomes it.
    arguments = ["-c", 'exec "$@"', "sh", *map(submission.literally, program)]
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
    if job.exit_code in (126, 127):  # the shell's, for a program that it cannot start
        missing = "The program was not found on the desktop, or is not executable."
        return replace(case, remarks=[f"{missing} Check --program."])
    if not reports or job.exit_code != 0:
        return replace(case, remarks=[f"Job {job.id} failed. See 'lull events --job {job.id}'."])
    granted = compact.read(reports[0].topology, case.machine)
    found = compare(
        case.machine, granted, case.flags, Observation(observed_masks.unpack(reports[0].seen))
    )
    # On the whole desktop, a mask that has left the job's own CPUs can be drawn too.
    expected = found.expected and replace(found.expected, topology=case.topology)
    verdict = "not modelled" if found.verdict == "limited" else found.verdict
    return replace(found, topology=case.topology, expected=expected, verdict=verdict)


def publish(session: Session, cases: Sequence[Comparison]) -> None:
    for case in cases:
        if case.verdict in ("equal", "different") and case.flags != _TOPOLOGY:
            shape = (case.machine, " ".join(case.flags), compact.write(case.topology))
            seen = observed_masks.pack(case.observed.task_masks)
            request = requests.PublishPinning(*shape, seen, case.observed.refusal)
            session.demand(requests.decode(requests.encode(request)))
