"""lull owner and lull doctor. They ask the workers on this machine, which needs no token."""

import os
import re
import sys
import time
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

import click
import msgspec

from lull.client.console import duration, local_time
from lull.client.session import notify_on_stderr
from lull.commands.common import json_option, print_json, print_table, seconds_in
from lull_formats.errors import LullError, printable

if TYPE_CHECKING:
    from lull_workers.base.control_messages import LimitsStatus, Status

desktop_option = click.option(
    "--desktop", metavar="NAME", help="Which desktop, if there are several: NAME, or NAME@POOL."
)


def _parse_time(text: str) -> int:
    words = re.sub(r"\s+(?=[ap]m$)", "", text.strip().lower())
    if words == "now":
        return int(time.time())
    day, _, clock = words.rpartition(" ")
    form = ("%I:%M%p" if ":" in clock else "%I%p") if clock.endswith("m") else "%H:%M"
    days_back = {"": 0, "today": 0, "yesterday": 1}.get(day)
    try:
        if "-" in clock or "+" in clock or (days_back is None and form == "%H:%M"):
            return int(datetime.fromisoformat(text.strip()).timestamp())
        date = (
            datetime.fromisoformat(day)
            if days_back is None
            else datetime.now() - timedelta(days=days_back)
        )
        return int(datetime.combine(date, datetime.strptime(clock, form).time()).timestamp())
    except (ValueError, OverflowError):
        advice = "Write now, 2pm, 14:00, 'yesterday 14:00' or '2026-03-01 14:00'."
        raise click.BadParameter(f"'{text}' is not a time. {advice}") from None


@click.group()
def owner() -> None:
    """See and pause the pool's jobs on this desktop."""


@owner.command()
@desktop_option
@json_option
def status(desktop: str | None, as_json: bool) -> None:
    """Show what runs here, for whom, and why it is or is not paused."""
    from lull.admin import local_workers

    workers = local_workers.statuses(desktop)
    found = list(workers.answered.values())
    if as_json:
        print_json(msgspec.to_builtins(found))
    else:
        for index, one in enumerate(found):
            print(end="\n" if index else "")
            _show(workers.name_of(one), one)
    workers.raise_if_any_failed()


def _show(name: str, status: "Status") -> None:
    taking = f"lends {status.cpus} CPU(s) to the pool" if status.takes_jobs else "takes no jobs"
    print(printable(f"{name} {taking}{f': {status.why}' if status.why else '.'}"))
    if status.paused_until_s is not None:
        until = (
            local_time(status.paused_until_s) if status.paused_until_s else "'lull owner resume'"
        )
        print(f"Paused until {until}.")
    if status.limits and _narrowing(status.limits):
        print(_limits_in_words(status.limits))
    if status.sleep and not status.sleep.inability:
        print(f"It sleeps when nobody uses it. From elsewhere: lull wake {status.machine}")
    if status.confined_to:
        asked = sum(job.visit.cpus for job in status.jobs)
        print(f"The jobs asked for {asked} CPUs, and are confined to {status.confined_to} for now.")
    if status.unseen:
        print("Last input: unknown, so the owner counts as present.")
    elif status.is_coarse:
        print(f"Last input: at least {duration(status.idle_s)} ago. Only the owner sees more.")
    elif status.last_source == "unseen":
        print(f"Last input: none since it could first be seen, {duration(status.idle_s)} ago.")
    else:
        source = f", on {status.last_source}" if status.last_source else ""
        print(printable(f"Last input: {duration(status.idle_s)} ago{source}."))
    print(f"Load of other programs: {status.owner_load:.2f} CPUs.\n")
    jobs = [
        (j.visit.job, j.visit.user, j.visit.program, "frozen" if j.frozen else "running", j.why)
        for j in status.jobs
    ]
    print_table(("JOB", "USER", "PROGRAM", "STATE", "WHY"), jobs, "No job is here.")
    print()
    sources = [(name, "yes" if works else "no", detail) for name, works, detail in status.sources]
    print_table(("SOURCE", "WORKS", "DETAIL"), sources, "No source is watched.")


@owner.command()
@click.option("--at", metavar="TIME", help="Only at this time, such as 'yesterday 14:00'.")
@click.option("--last", default="7d", metavar="DURATION", help="How far back. Default: 7d.")
@desktop_option
@json_option
def history(at: str | None, last: str, desktop: str | None, as_json: bool) -> None:
    """Show what has run here, and what it used."""
    from lull.admin import local_workers

    now_s = int(time.time())
    span = (_parse_time(at), _parse_time(at) + 59) if at else (now_s - seconds_in(last), now_s + 1)
    runs, workers = local_workers.job_runs(desktop, *span)
    if as_json:
        print_json([one._asdict() | msgspec.to_builtins(run) for one, run in runs])
        return workers.raise_if_any_failed()
    rows, pools = [], {one.pool for one, _ in runs}
    for one, run in runs:
        name = one.name_among(pools)
        cpu_s = (run.usage.user_cpu_ms + run.usage.system_cpu_ms) / 1000
        end = (local_time(run.ended_s), f"{cpu_s:.1f}") if run.ended_s else ("still here", "")
        peak_mb = run.usage.peak_memory_kb // 1024 or ""
        rows.append((name, run.job, run.user, run.program, local_time(run.began_s), *end, peak_mb))
    headings = ("DESKTOP", "JOB", "USER", "PROGRAM", "FROM", "TO", "CPU SECONDS", "PEAK MB")
    print_table(headings, rows, "Nothing ran here then.")
    return workers.raise_if_any_failed()


@owner.command()
@click.argument("span", required=False, metavar="[DURATION]")
@desktop_option
def pause(span: str | None, desktop: str | None) -> None:
    """Freeze this desktop's jobs, and take no new ones.

    The pause lasts for DURATION, such as 2h, or else until 'lull owner resume'. The word
    'tomorrow' pauses until 08:00 tomorrow.
    """
    from lull.admin import local_workers
    from lull_workers.base.pause_end import seconds_until_tomorrow

    if span and span.lower() == "tomorrow":
        seconds: int | None = seconds_until_tomorrow(datetime.now())
    else:
        seconds = seconds_in(span) if span else None
    until = local_time(int(time.time()) + seconds) if seconds else "'lull owner resume'"
    workers = local_workers.pause(desktop, seconds)
    for one in workers.answered.values():
        print(f"{workers.name_of(one)} is paused until {until}.")
    workers.raise_if_any_failed()


@owner.command()
@desktop_option
def resume(desktop: str | None) -> None:
    """End a pause. The desktop's policy applies again."""
    from lull.admin import local_workers

    workers = local_workers.pause(desktop, 0)
    for one in workers.answered.values():
        print(f"{workers.name_of(one)} follows its policy again.")
    workers.raise_if_any_failed()


def _narrowing(limits: "LimitsStatus") -> list[str]:
    hours, cpus, memory_mb = msgspec.structs.astuple(limits.in_force)
    parts = {f"{cpus} CPU(s)": cpus, f"{memory_mb} MB of memory": memory_mb, hours: hours}
    return [text for text, is_set in parts.items() if is_set]


def _limits_in_words(limits: "LimitsStatus") -> str:
    said = f"The owner's limits: {'; '.join(_narrowing(limits)) or 'none'}."
    because = f" They are wider than chosen, since {limits.overruled}." if limits.overruled else ""
    return printable(said + because)


def _amount(text: str, option: str) -> int | None:
    """CPUs, or MB of memory. None for 'all'."""
    if text.strip().lower() == "all":
        return None
    is_memory = option == "--memory"
    form = r"(\d{1,9}(?:\.\d+)?)\s*(?:([MG])i?B?)?" if is_memory else r"(\d{1,9})()"
    if not (found := re.fullmatch(form, text.strip(), re.IGNORECASE | re.ASCII)):
        advice = f"Write {'4GB, 512MB' if is_memory else 'a whole number'} or all."
        raise click.BadParameter(f"'{printable(text)}' is no amount. {advice}", param_hint=option)
    return round(float(found[1]) * (1024 if found[2] in ("G", "g") else 1))


@owner.command()
@click.option("--hours", metavar="HOURS", help="Such as '18:00-08:00, Sat-Sun', or 'all'.")
@click.option("--cpus", metavar="NUMBER", help="The most CPUs that jobs get, or 'all'.")
@click.option("--memory", metavar="SIZE", help="The most memory, such as 4GB, or 'all'.")
@desktop_option
@json_option
def limit(
    hours: str | None, cpus: str | None, memory: str | None, desktop: str | None, as_json: bool
) -> None:
    """Lend fewer hours, CPUs or memory than the policy would.

    A limit that you do not name stays as it is. Without options, this shows the limits.
    """
    from lull.admin import local_workers
    from lull_workers.base.control_messages import SetLimits

    changes: dict[str, object] = {}
    if hours is not None:
        changes["hours"] = "" if hours.strip().lower() == "all" else " ".join(hours.split())
    if cpus is not None:
        changes["cpus"] = _amount(cpus, "--cpus")
    if memory is not None:
        changes["memory_mb"] = _amount(memory, "--memory")

    def limits_of(status: "Status") -> "LimitsStatus":
        if not status.limits:
            raise LullError(f"the worker of {status.machine} is too old for limits. Restart it.")
        return status.limits

    def change(status: "Status") -> SetLimits:
        return SetLimits(msgspec.structs.replace(limits_of(status).in_force, **changes))

    workers = local_workers.tell(desktop, change) if changes else local_workers.statuses(desktop)
    found = [(status, limits_of(status)) for status in workers.answered.values()]
    if as_json:
        named = ((local_workers.Desktop.of(one)._asdict(), its) for one, its in found)
        print_json([names | msgspec.to_builtins(its) for names, its in named])
    for one, limits in () if as_json else found:
        least = limits.least
        print(printable(f"{workers.name_of(one)}: {_limits_in_words(limits)}"))
        cpu_range = f"{least.cpus} to {limits.most_cpus} CPU(s)"
        memory_range = f"{least.memory_mb} to {limits.most_memory_mb} MB"
        which = f"hours that include {least.hours}" if least.hours else "any hours"
        print(printable(f"You may choose {cpu_range}, {memory_range}, and {which}."))
        if limits.most_hours:
            print(printable(f"The administrator allows only the hours {limits.most_hours}."))
    workers.raise_if_any_failed()


@owner.command()
@click.option("--page", is_flag=True, help="Open your page in the browser, and show no icon.")
def app(page: bool) -> None:
    """Show the tray icon, which says what runs here and pauses it. Start it at login."""
    from lull_workers.base.entry_points import command_for
    from lull_workers.system import python

    if sys.stdout is None:  # under Windows' pythonw
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    if page:
        from lull.admin.owner_page import server

        return server.open_page()
    # The icon stays all day, so it gets a process without all that this one has imported.
    if sys.platform == "win32":
        python.start_python("lull_workers.tray.windows")
    else:
        module = (
            "lull_workers.tray.macos" if sys.platform == "darwin" else "lull_workers.tray.linux"
        )
        os.execv(sys.executable, command_for(module))


@owner.command()
def watch() -> None:
    """Report this graphical session's input to the workers here. Start it at login."""
    from lull.admin import local_workers
    from lull_workers.system import addresses

    if sys.platform == "linux":
        from lull_workers.system.linux.input import watcher
    else:
        from lull_workers.system.generic import watcher

    if not addresses.on_this_machine("watchers"):
        notify_on_stderr("no worker here accepts a watcher yet. Set OWNER_SOURCES = auto.")
    watcher.main(local_workers.own_folders() if os.environ.get("LULL_HOME") else [])


@click.command()
@desktop_option
@json_option
def doctor(desktop: str | None, as_json: bool) -> int:
    """Check this machine, and say how to fix each fault. Fails if anything is broken."""
    from lull.admin.doctor import run_checks

    findings = run_checks(desktop)
    if as_json:
        print_json([finding._asdict() for finding in findings])
    else:
        print_table(("DESKTOP", "CHECK", "STATE", "DETAIL"), findings)
    return int(any(finding.state == "broken" for finding in findings))
