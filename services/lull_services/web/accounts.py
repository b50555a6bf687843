"""A month's accounts, from a group down to its jobs, as a page and as CSV.

The rows and their digits are those of `lull acct`.
"""

import io
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from lull_events.model import keys
from lull_events.model.access import Principal
from lull_events.store import views
from lull_formats.pbs import rows
from lull_formats.pbs.figures import SHORT_S, Digits
from lull_formats.pbs.rows import Row
from lull_formats.pbs.usage import Query, Run, Total
from lull_services.projections import accounting
from lull_services.storage.sqlite import reading
from lull_services.web import pages
from lull_services.web.calls import Call

_NAMED = ("group", "user", "machine")  # in the order in which a reader goes down
_BY = (*_NAMED, "job")
_MONTH = re.compile(r"[1-9][0-9]{3}-(0[1-9]|1[0-2])")


class _Table(NamedTuple):
    rows: list[Row]  # of one page
    digits: Digits
    paging: pages.Paging
    totals: Sequence[Total] = ()  # behind the rows


def report(call: Call) -> Response:
    by, month, names = _parameters(call)
    with reading(call.site.folder.accounting) as database:
        database.execute("BEGIN")  # so that the total is that of the rows
        totals = accounting.totals(database, _query("", names), ["month"])
        months = {name: rows.of_total(total, None) for (name,), total in totals.items()}
        month = month or max(months, default="")
        query = _query(month, names)
        table = _jobs(call, database, query) if by == "job" else _totals(call, database, query, by)
    return pages.page(
        call,
        "accounting.html",
        months=months,
        month=month,
        total=totals.get((month,)),
        digits_of=Digits.of,
        names=names,
        by=by,
        dimensions=[one for one in _BY if one == by or one not in names],
        below=_below(by, names),
        table=table,
    )


def _below(by: str, names: dict[str, str]) -> str:
    """How to divide one row's total."""
    return next((one for one in _BY[_BY.index(by) + 1 :] if one not in names), by)


def _totals(call: Call, database: sqlite3.Connection, query: Query, by: str) -> _Table:
    totals = accounting.totals(database, query, [by])
    largest_first = sorted(totals.items(), key=lambda row: -row[1].wall_x_cpus_s)
    every = [
        {by: name} | rows.with_hours(rows.of_total(one, None)) for (name,), one in largest_first
    ]
    paging = pages.Paging.of(call, len(every))
    shown = slice(paging.start, paging.stop)
    return _Table(every[shown], Digits.of(every), paging, [one for _, one in largest_first[shown]])


def _jobs(call: Call, database: sqlite3.Connection, query: Query) -> _Table:
    count, shortest_s = accounting.count_attempts(database, query)
    paging, caller = pages.Paging.of(call, count), call.connection.token.principal
    runs = accounting.latest_attempts(database, query, paging.start, pages.PER_PAGE)
    shown = [rows.of_run(as_seen_by(caller, run), None) for run in runs]
    return _Table(shown, Digits.of(shown)._replace(is_short=0 < shortest_s < SHORT_S), paging)


def as_seen_by(caller: Principal, run: Run) -> Run:
    """Hides an evicted attempt's times from other users, since they show when the owner came."""
    is_theirs = caller.role == "admin" or (caller.role == "user" and caller.name == run.user)
    was_evicted = run.lost_s or run.saved_s
    return run if is_theirs or not was_evicted else replace(run, started=None, wait_s=None)


def spreadsheet(call: Call) -> Response:
    """The accounts as CSV, for every month if none is named."""
    by, month, names = _parameters(call)
    query, path = _query(month, names), call.site.folder.accounting
    download = {"Content-Disposition": f'attachment; filename="lull-{month or "all"}-{by}.csv"'}
    headers = pages.HEADERS | download
    with reading(path) as database:
        if by == "job":
            days = accounting.days(database, query)
            return StreamingResponse(_day_by_day(call, query, days), 200, headers, "text/csv")
        totals = accounting.totals(database, query, columns := ["month", by])
    lines = (
        dict(zip(columns, found, strict=True)) | rows.of_total(total, None)
        for found, total in totals.items()
    )
    return Response(_csv(rows.total_keys(columns, priced=False), lines), 200, headers, "text/csv")


def _day_by_day(call: Call, query: Query, days: list[str]) -> Iterator[str]:
    """Years of jobs would not fit in memory."""
    columns, caller = rows.run_keys(priced=False), call.connection.token.principal
    yield (heading := _csv(columns, []))
    for day in days:
        with reading(call.site.folder.accounting) as database:
            billed = accounting.attempts(database, replace(query, first=day, last=day), 0, limit=-1)
        lines = rows.of_runs((as_seen_by(caller, run) for _, _, run in billed), None)
        yield _csv(columns, lines).removeprefix(heading)


def _csv(columns: Sequence[str], lines: Iterable[Row]) -> str:
    rows.write_csv(columns, lines, text := io.StringIO())
    return text.getvalue()


def _parameters(call: Call) -> tuple[str, str, dict[str, str]]:
    asked = call.request.query_params
    if (month := asked.get("month", "")) and not _MONTH.fullmatch(month):
        raise HTTPException(400, "A month is written as 2024-03.\n")
    names = {one: asked[one] for one in _NAMED if asked.get(one)}
    views.catch_up(call.connection, keys.ACCOUNTING_VIEW)
    return call.choice("by", _BY) or "user", month, names


def _query(month: str, names: dict[str, str]) -> Query:
    days = Query(f"{month}-01", f"{month}-31") if month else Query()
    return replace(days, **{one: (name,) for one, name in names.items()})


ROUTES = {"/accounting": report, "/accounting.csv": spreadsheet}
