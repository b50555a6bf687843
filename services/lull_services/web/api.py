"""The JSON that the commands read: the history, the accounts, and a sign-in link."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from lull_events.model import keys
from lull_events.store import log, views
from lull_events.store.connection import position_of
from lull_formats.pbs.usage import DIMENSIONS, Query
from lull_services.projections import accounting, pinning
from lull_services.projections.history import read_description, read_history
from lull_services.storage.sqlite import reading
from lull_services.web import passes, sign_in
from lull_services.web.accounts import as_seen_by
from lull_services.web.calls import Call, as_json, no_such_choice

MAX_PAGE = 10_000
_MOST_NAMES = 200


def history(call: Call) -> Response:
    cluster, before, limit = map(call.number, ("cluster", "before", "limit"))
    owner, size = call.request.query_params.get("owner"), min(limit or MAX_PAGE, MAX_PAGE)
    views.catch_up(call.connection, keys.HISTORY_VIEW)
    return as_json(read_history(call.site.folder.history, cluster, owner, before, size))


def description(call: Call) -> Response:
    """What was kept of a cluster's submit description, for its user. Empty if nothing was."""
    cluster = call.number("cluster") or 0
    views.catch_up(call.connection, keys.HISTORY_VIEW)
    if not (found := read_description(call.site.folder.history, cluster)):
        return as_json("")
    owner, packed = found
    if not call.is_user(owner):
        raise HTTPException(403, f"Only {owner} may read the items of cluster {cluster}.\n")
    return as_json(packed)


def usage(call: Call) -> Response:
    by = call.request.query_params.getlist("by")
    if len(set(by).intersection(DIMENSIONS)) < len(by):
        raise HTTPException(400, no_such_choice("by", DIMENSIONS))
    views.catch_up(call.connection, keys.ACCOUNTING_VIEW)
    with reading(call.site.folder.accounting) as database:
        return as_json(list(accounting.totals(database, _query(call), by).items()))


def attempts(call: Call) -> Response:
    views.catch_up(call.connection, keys.ACCOUNTING_VIEW)
    with reading(call.site.folder.accounting) as database:
        page = accounting.attempts(database, _query(call), call.number("after") or 0, MAX_PAGE)
    caller = call.connection.token.principal
    return as_json([(serial, as_seen_by(caller, run)) for serial, _, run in page])


def archived(call: Call) -> Response:
    """A page of the part of the log that has left Redis."""
    _check_administrator(call)
    entries = call.site.disk.archived(call.number("after") or 0)
    return as_json(log.decode_page(entries, position_of(entries[0][0]) - 1))


def archive_damage(call: Call) -> Response:
    _check_administrator(call)
    return as_json(call.site.disk.archive_damage())


def _check_administrator(call: Call) -> None:
    if call.connection.token.principal.role != "admin":
        raise HTTPException(403, "Only an administrator may read the whole log.\n")


def links(call: Call) -> Response:
    is_public = call.site.folder.settings().public_utilisation
    ticket, the_pass = sign_in.ticket_for(call.given, call.site.disk), None
    if (for_s := call.number("act_s")) is not None:
        if not (sign_in.has_token(call.request) and call.is_user(call.given.principal.name)):
            raise HTTPException(403, "Only a user's own token gets a link that can act.\n")
        the_pass = passes.issue(ticket, for_s, call.site.disk)
    return as_json({"ticket": ticket, "pass": the_pass, "public": is_public})


def signed_in(call: Call) -> Response:
    """Tells an open page whether its cookie is still valid."""
    return Response(status_code=204, headers={"Cache-Control": "no-store"})


def pinning_reports(call: Call) -> Response:
    given = {name: call.request.query_params.get(name) for name in ("job", "machine", "verdict")}
    either = {**given, "cluster": call.number("cluster")}
    wanted: dict[str, object] = {name: one for name, one in either.items() if one is not None}
    limit = min(call.number("limit") or MAX_PAGE, MAX_PAGE)
    views.catch_up(call.connection, keys.PINNING_VIEW)
    with reading(call.site.folder.pinning) as database:
        return as_json(pinning.read_reports(database, wanted, limit))


def _query(call: Call) -> Query:
    given, everything = call.request.query_params, Query()
    names = [tuple(given.getlist(key)) for key in ("user", "group", "machine")]
    if sum(map(len, names)) > _MOST_NAMES:
        raise HTTPException(400, f"At most {_MOST_NAMES} names may be given.\n")
    return Query(given.get("first", everything.first), given.get("last", everything.last), *names)


ROUTES = {
    "/api/history": history,
    "/api/description": description,
    "/api/archive": archived,
    "/api/archive/damage": archive_damage,
    "/api/usage": usage,
    "/api/attempts": attempts,
    "/api/pinning": pinning_reports,
    "/api/links": links,
    "/api/signed-in": signed_in,
}
