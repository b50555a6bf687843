"""A cluster as an HTML table, for Jupyter."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from html import escape
from itertools import islice

from lull.client.console import duration
from lull.client.records import Job
from lull.client.selection import Selection
from lull.client.session import Session
from lull.client.watch import Watch
from lull_events.model import job_status
from lull_formats.errors import LullError, printable

_MOST_JOBS, _MOST_ITEM_COLUMNS, _LONGEST_CELL = 30, 10, 200
_HEADINGS = ("job", "status", "exit", "machine", "run time", "command")


def table_of(session: Session, number: int, watch: Watch) -> str:
    whole = Selection.of([number])
    try:
        state = session.state_for(whole)
        watch.refresh()
    except LullError as error:
        return f"<p>Cluster {number}: {_text(error)}</p>"
    tally = Counter[str]({**state.tallies().get(number, {})})
    jobs = {job.proc: job for job in islice(whole.in_queue(state), _MOST_JOBS)}
    for proc, job in watch.ended.items():
        if queued := state.job(number, proc):
            tally[queued.status] -= 1
        tally[job_status.state_of(job._cluster, job._record)] += 1
        jobs[proc] = job
    shown = [jobs[proc] for proc in sorted(jobs)[:_MOST_JOBS]]

    items: list[dict[str, object]] = [{} for _ in shown]
    with suppress(LullError):  # the items are their user's alone
        if kept := watch.stored.read():
            items = [kept.item(job.proc) for job in shown]
    names = list(dict.fromkeys(name for item in items for name in item))[:_MOST_ITEM_COLUMNS]
    rows = (
        _row("td", [*_cells(job), *map(item.get, names)])
        for job, item in zip(shown, items, strict=True)
    )
    counts = ", ".join(f"{count:,} {status}" for status, count in sorted((+tally).items()))
    part = f". The first {len(shown)} are shown" * (len(shown) < watch.total)
    return (
        # The classes keep MathJax from reading what lies between two $ as a formula.
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"<caption>Cluster {number}: {counts}{part}</caption>"
        f"<thead>{_row('th', [*_HEADINGS, *names])}</thead><tbody>{''.join(rows)}</tbody></table>"
    )


def _cells(job: Job) -> list[object]:
    status = f"{job.status}: {job.reason}" if job.reason else job.status
    end = job_status.ending(None, job.signal) if job.signal else job.exit_code
    return [job.id, status, end, job.machine, duration(job.run_time_s), job.command]


def _row(tag: str, cells: Iterable[object]) -> str:
    return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"


def _text(value: object) -> str:
    text = printable("" if value is None else str(value))
    return escape(text[:_LONGEST_CELL]) + "..." * (len(text) > _LONGEST_CELL)
