"""Sends a cluster's software to the server, and writes into the ads which file each job needs."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from lull.client.session import Session
from lull.submit import staging, uploads
from lull_events.host import this_machine
from lull_events.model.reason_codes import Code
from lull_formats import classad, software
from lull_formats.classad import quote
from lull_formats.errors import InputError, printable
from lull_formats.software import Software
from lull_formats.table import Column, Table

if TYPE_CHECKING:
    from lull.submit.software.store import Packed

MOST_IN_A_CLUSTER = 20
_NAMING = (*software.MARKS, "ContainerImage", "DockerImage", "TransferContainer", "Iwd")

_Say = Callable[[str], None]
# What has been packed already, by its source. A workflow keeps one for all its nodes.
Known = dict[str, "Packed"]


def staged(session: Session, ads: Table, warn: _Say, notify: _Say, known: Known) -> Table:
    """Raises InputError if an environment cannot be built. A missing image holds its jobs."""
    if not any(map(ads.has, software.MARKS)):
        return ads
    varies = not {*ads.varying()}.isdisjoint(_NAMING)
    needs = [_needed_by(ads, proc) for proc in range(ads.count if varies else 1)]
    distinct = list(filter(None, dict.fromkeys(needs)))
    if len(distinct) > MOST_IN_A_CLUSTER:
        cause = f"a cluster may name at most {MOST_IN_A_CLUSTER} images or environments"
        raise InputError(cause, "Submit the jobs in parts.")
    added = {one: _stage(session, one, warn, notify, known) for one in distinct}
    return _with_rows(ads, [added[one] if one else {} for one in needs])


def _needed_by(ads: Table, proc: int) -> Software | None:
    texts = {name: text for name in _NAMING if (text := ads.cell(name, proc))}
    return software.software_of(classad.parse_attributes(texts))


def _stage(
    session: Session, wanted: Software, warn: _Say, notify: _Say, known: Known
) -> dict[str, str]:
    """The attributes that a job gets for that software."""
    from lull.submit.software import environments, images  # they are slow to import

    # A personal pool is on one machine, whose jobs can use a folder where it is.
    if not wanted.is_sent or (not session.token.authority and os.path.isdir(wanted.path)):
        if wanted.is_image:
            return {}
        environments.check_folder(wanted.path)
        return {software.LIBC: "0"}
    try:
        packed = known.get(wanted.source)
        if not (packed and os.path.exists(packed.path)):
            packed = known[wanted.source] = (
                images.packed(wanted, notify, _configured_apptainers(session))
                if wanted.is_image
                else environments.packed(wanted, notify)
            )
    except images.Missing as missing:
        reason = printable(f"Failed to get the container image {wanted.source}: {missing}")[:1500]
        warn(f"its jobs are held. {reason}")
        code = str(Code.TransferInputError.value)
        return {"JobStatus": "5", "HoldReason": quote(reason), "HoldReasonCode": code}
    uploads.send(session, {packed.digest: packed.path})
    return {
        **({} if wanted.is_image else {software.LIBC: str(packed.libc)}),
        software.DIGEST: quote(packed.digest),
        software.SIZE: str(packed.size),
        software.FORMAT: quote(packed.format),
    }


def _configured_apptainers(session: Session) -> list[str]:
    """The paths in this machine's own ads. What another machine names is never run."""
    machines = session.read(staging.machines_of)
    is_personal = not session.token.authority
    own = (one for one in machines if is_personal or one.name == this_machine.name())
    return [
        classad.string_in(one.ad.get("ApptainerPath"))
        for one in own
        if one.ad.get("HasContainer") != "false"
    ]


def _with_rows(ads: Table, rows: list[dict[str, str]]) -> Table:
    """Adds attributes. A single row is for every job."""
    common, columns = dict(ads.common), dict(ads.columns)
    for name in {name: None for row in rows for name in row}:
        column: Column = [row.get(name) or ads.cell(name, proc) for proc, row in enumerate(rows)]
        common.pop(name, None)
        columns[name] = column
        if len(set(column)) == 1:
            common[name] = columns.pop(name)[0] or ""
    return replace(ads, common=common, columns=columns)
