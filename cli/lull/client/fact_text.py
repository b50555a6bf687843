"""Reads the facts that a user may see, and formats them as lines or JSON for `lull events`."""

from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from lull.client.session import Session
from lull_events.model import fact_wording, facts, ids, keys
from lull_events.model.facts import Logged
from lull_events.store import feed, log
from lull_events.store.connection import PoolDown

_BLOCK_S = 1.0


def read_facts(session: Session, job: str | None, follow: bool) -> Iterator[Logged]:
    """Yields the whole log for an administrator, and the user's own feed for anybody else."""
    target = ids.split_target(job) if job else None
    first, is_found = 0, False
    for page in _pages(session, follow):
        first = first or (page[0].position if page else 0)
        found = [one for one in page if target is None or facts.concerns(one.fact, *target)]
        is_found |= bool(found)
        yield from found
    if job and not is_found and first > 1 and session.token.principal.role == "admin":
        cause = f"LOG_RETENTION_DAYS has deleted the facts before number {first}"
        session.notify(f"the log has no fact about {job}: {cause}. Try 'condor_history {job}'.")


def _pages(session: Session, follow: bool) -> Iterator[list[Logged]]:
    position, cursor, block_s, down = 0, b"0-0", 0.0, False
    while True:
        try:
            if session.token.principal.role == "admin":
                page = _log_page(session, position, block_s)
                at_end = not page
            else:
                notices, after, _ = session.read(lambda c: feed.read(c, cursor, block_s))  # noqa: B023
                page, at_end, cursor = [notice.logged for notice in notices], after == cursor, after
        except PoolDown as error:
            if not block_s:
                raise
            if not down:
                session.notify(f"{error} Still following.")
            down = True
            continue
        if at_end and not follow:
            return
        position, block_s, down = page[-1].position if page else position, follow * _BLOCK_S, False
        yield page


def _log_page(session: Session, after: int, block_s: float) -> list[Logged]:
    entries = session.read(lambda c: c.read_stream(keys.LOG, after, log.PAGE, block_s))
    if log.has_moved(entries, after):
        return msgspec.json.decode(session.get("/api/archive", {"after": after}), type=list[Logged])
    return log.decode_page(entries, after)


def as_json(logged: Logged) -> dict[str, object]:
    fields = msgspec.to_builtins(logged.fact)
    at = datetime.fromtimestamp(logged.at_ms / 1000, UTC).isoformat(timespec="milliseconds")
    cause = {name: value for name, value in (("by", logged.by), ("key", logged.key)) if value}
    return {"id": logged.position, "type": fields.pop("type"), "at": at, **fields, **cause}


def as_line(logged: Logged, with_date: bool = True) -> str:
    moment = datetime.fromtimestamp(facts.happened_ms(logged) / 1000).isoformat(" ", "milliseconds")
    tag = logged.fact.__struct_config__.tag
    when = moment if with_date else moment.partition(" ")[2]
    names_owner = isinstance(logged.fact, facts.JobsSubmitted | facts.ClusterReserved)
    names_sender = logged.by and not (names_owner or logged.by.startswith("desktop:"))
    who = f" (by {logged.by})" if names_sender else ""
    return f"{logged.position:>6}  {when}  {tag:<18}  {fact_wording.in_words(logged.fact)}{who}"
