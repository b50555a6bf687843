"""A pool's attempts as PBS records, in the form that XDMoD and pbsparse both read."""

from urllib.parse import quote

from msgspec.structs import replace

from lull_formats.pbs.usage import Run


def records(run: Run, stamp: str, server: str) -> str:
    """An R for lost time, and an E for what is billed. `stamp` is YYYY-MM-DD HH:MM:SS."""
    cluster, _, proc = run.job.partition(".")
    when = f"{stamp[5:7]}/{stamp[8:10]}/{stamp[:4]} {stamp[11:]}"
    head = f"{when};{{}};{cluster}[{proc}].{_word(server)};"
    text = ""
    if run.lost_s or not run.billed:
        text = head.format("R") + _message(replace(run, wall_s=run.lost_s, exit_status=None))
        run = replace(run, started=(run.started or 0) + run.lost_s + 1)  # or it is the same run
    return text + head.format("E") + _message(run) if run.billed else text


def _message(run: Run) -> str:
    start, host = run.started or 0, _word(run.machine)
    queued = start - (run.wait_s or 0)
    fields = {
        "user": _word(run.user),
        "group": _word(run.group),
        "jobname": _word(run.name or "job"),
        "queue": "lull",
        "ctime": run.created,
        "qtime": queued,
        "etime": queued,
        "start": start,
        "exec_host": f"{host}/0*{run.cpus}",
        "exec_vnode": f"({host}:ncpus={run.cpus})",
        "Resource_List.ncpus": run.cpus,
        "Resource_List.ngpus": run.gpus or None,
        "Resource_List.nodect": 1,
        "Resource_List.select": f"1:ncpus={run.cpus}",
        "Resource_List.mem": (run.requested_bytes and f"{run.requested_bytes // 2**20}mb") or None,
        "end": start + run.wall_s,  # XDMoD bills the difference, which must leave out the pauses
        "Exit_status": run.exit_status,
        "resources_used.cput": _clock(run.cpu_s),
        "resources_used.mem": f"{(run.memory_bytes or 0) // 1024}kb",
        "resources_used.ncpus": run.cpus,
        "resources_used.walltime": _clock(run.wall_s),
    }
    return " ".join(f"{key}={value}" for key, value in fields.items() if value is not None) + "\n"


def _word(name: str) -> str:
    """Blanks, semicolons, quotes and equals signs would each break some reader."""
    return "".join(c if c.isalnum() else quote(c, safe="@+,") for c in name)


def _clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
