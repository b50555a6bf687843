"""condor_status"""

from collections import Counter
from collections.abc import Sequence

from lull.client.expressions import condition
from lull.client.records import Machine, parsed_ad
from lull.condor import flags, output, status_tables
from lull.condor.flags import CommandLine, Flag
from lull_events.host import this_machine
from lull_events.model import queue_counts
from lull_events.model.records import PoolState, Status
from lull_formats import classad
from lull_formats.errors import printable

FLAGS = (
    flags.POOL,
    flags.CONSTRAINT,
    Flag("available", "Machines with a free CPU that would take a job", shortest=2),
    Flag("claimed", "Machines that have jobs, and whose", shortest=2),
    Flag("run", "The same as -claimed"),
    Flag("compact", "Each machine's size, and what is free", shortest=3),
    Flag("gpus", "Machines that lend GPUs, and which"),
    Flag("totals", "Only the totals"),
    Flag("startd", "Machines (the default)"),
    Flag("state", "How long each machine has been in its state", shortest=4),
    Flag("server", "Each machine's memory, disk and speed", shortest=2),
    Flag("schedd", "The queue, summed up", shortest=2),
    Flag("submitters", "Each user's jobs, summed up", shortest=2),
    Flag("any", "Machines, the queue and its users", shortest=2),
    Flag("sort", "Order by this value; may be repeated", ("expr",), shortest=2),
    Flag("limit", "At most this many", ("num",), shortest=2),
    Flag("direct", "Only this machine. The pool is asked, not the machine", ("machine",), 3),
    Flag("wide", "Accepted; nothing is ever cut"),
    Flag("expert", "Accepted; messages stay the same"),
    *output.FLAGS,
)
_AVAILABLE = 'FreeCpus > 0 && (State == "Unclaimed" || Activity == "Busy") && Offline =!= true'


def main() -> None:
    flags.run("condor_status [options] [machine] ...", FLAGS, _show)


def _show(line: CommandLine) -> None:
    conditions = [
        line.constraint,
        _AVAILABLE if line.has("available") else None,
        "NumJobs > 0" if line.has("claimed", "run") else None,
        "GPUs > 0" if line.has("gpus") else None,
    ]
    tests = [condition(text) for text in conditions if text]
    orders = [classad.parse_checked(text) for text in line.all("sort")]
    names = [*line.words, *line.all("direct")]
    view = line.session().view()
    ads = view.machine_ads() if line.has("any") or not line.has("schedd", "submitters") else []
    ads += [schedd_ad(view.state)] if line.has("any", "schedd") else []
    ads += submitter_ads(view.state) if line.has("any", "submitters") else []
    found = [
        thing
        for thing in map(Machine, ads)
        if all(holds(parsed_ad(thing)) for holds in tests)
        and (not names or thing["Name"] in names or any(map(thing.is_called, names)))
    ]
    found.sort(key=lambda thing: [_sort_key(output.value_of(expr, thing)) for expr in orders])
    found = found[: line.limit("limit")]
    if output.print_custom(line, found) or not found:
        return
    rows, totals = _tables(line, found, view.state)
    print("\n".join(map(printable, totals if line.has("totals") else rows + totals)))


def _tables(
    line: CommandLine, found: Sequence[Machine], state: PoolState
) -> tuple[list[str], list[str]]:
    if line.has("any"):
        return status_tables.of_any_kind(found), []
    if line.has("schedd", "submitters"):
        return status_tables.job_counts(found, of_queue=line.has("schedd"))
    if line.has("compact"):
        return status_tables.compact(found)
    if line.has("gpus"):
        return status_tables.gpus(found, state)
    if line.has("claimed", "run"):
        return status_tables.claimed(found, state)
    if line.has("server"):
        return status_tables.server(found)
    return status_tables.states(found) if line.has("state") else status_tables.plain(found)


def _sort_key(value: classad.Value) -> tuple[int, float, str]:
    """Numbers, then texts in any letter case, then whatever has no order."""
    if isinstance(value, int | float):
        return 0, value, ""
    return (1, 0, value.lower()) if isinstance(value, str) else (2, 0, "")


def _counting_ad(kind: str, name: str, tally: Counter[Status], prefix: str = "") -> dict[str, str]:
    texts = {
        "MyType": kind,
        "Name": name,
        "Machine": this_machine.name(),
        "ScheddName": this_machine.name(),
    }
    return {attribute: classad.quote(text) for attribute, text in texts.items()} | {
        f"{prefix}RunningJobs": str(tally["running"] + tally["suspended"]),
        f"{prefix}IdleJobs": str(tally["idle"]),
        f"{prefix}HeldJobs": str(tally["held"]),
    }


def submitter_ads(state: PoolState) -> list[dict[str, str]]:
    users = queue_counts.by_user(state, with_workflows=True)
    return [_counting_ad("Submitter", *user) for user in users.items()]


def schedd_ad(state: PoolState) -> dict[str, str]:
    tally = sum(queue_counts.by_user(state, with_workflows=True).values(), Counter[Status]())
    ad = _counting_ad("Scheduler", this_machine.name(), tally, prefix="Total")
    return ad | {"TotalJobAds": str(tally.total())}
