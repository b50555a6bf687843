"""Submitting clusters, alone or as a transaction."""

from collections.abc import Sequence
from contextlib import suppress

from lull.htcondor2.engine import workflows
from lull.htcondor2.engine.descriptions import Commands, cluster_ad, described
from lull.htcondor2.engine.pool import session_of
from lull.submit import submission
from lull_events.model import requests
from lull_events.model.records import ClusterRecord
from lull_formats.errors import LullError
from lull_formats.transfer.plans import SPOOLED

_SPOOLING = {"should_transfer_files": "YES", f"MY.{SPOOLED}": "true"}


def reserve(pool: str) -> int | None:
    return session_of(pool).demand(requests.Reserve())[0].cluster


def submit(
    pool: str, commands: Commands, text: str, spool: bool, reserved: int | None
) -> tuple[dict[str, str], int, list[str]]:
    """The cluster's ad, its number of jobs, and the warnings."""
    session = session_of(pool)
    if workflows.is_workflow(commands):
        number, ads, warnings = workflows.submit(session, commands)
    else:
        commands = {**commands, **_SPOOLING} if spool else commands
        description, checked = described(commands, text)
        ads, warnings = checked.ads, list(checked.warnings)
        number = submission.submit(
            session, description, checked, warnings.append, reserved=reserved
        ).id
        if checked.uses_cluster:
            ads = description.expand(number).ads
    record = ClusterRecord(
        number, session.token.principal.name, submission.here().now_s * 1000, ads
    )
    return cluster_ad(record), ads.count, warnings


def submit_all(pool: str, clusters: Sequence[tuple[Commands, str, bool, int]]) -> list[str]:
    """Returns the warnings. If one cluster is refused, those before it are removed."""
    warnings, queued = [], list[str]()
    try:
        for cluster in clusters:
            ad, _, more = submit(pool, *cluster)
            queued.append(ad["ClusterId"])
            warnings += more
    except LullError:
        if queued:
            with suppress(LullError):  # they may have ended, and the first error matters more
                reason = "a later cluster of the same transaction was refused"
                session_of(pool).demand(requests.Remove(queued, reason))
        raise
    return warnings
