"""Reads what must outlast a restore, such as revocations and used ids, from the replaced folder."""

import sqlite3
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from lull.admin.pool import private_redis
from lull.admin.pool.backup import Manifest
from lull.admin.pool.layout import VIEWER, Folders, PoolLayout
from lull.admin.server.certificates import Authority, pem_of_all
from lull_events.host.files import write_private
from lull_events.model.members import Members
from lull_events.model.records import PoolState
from lull_events.store import log
from lull_formats.errors import LullError
from lull_services.state.apply import apply
from lull_services.storage import epoch, high_water
from lull_services.storage.file_store import checkpoint_name
from lull_services.storage.folder import ServerFolder
from lull_services.storage.high_water import Mark
from lull_services.storage.snapshots import Snapshots
from lull_services.storage.sqlite import reading


class Replaced(Struct, frozen=True):
    mark: Mark = Mark(0, 0, 0)
    members: Members | None = None  # None unless they are at least as new as the backup's
    follows: dict[str, int] = {}  # this and the next are for the new `Epoch`
    billed_since: dict[str, dict[str, int]] = {}


def read(folders: Folders, manifest: Manifest, rows: int, scratch: Path) -> Replaced:
    """Reads the folder, any file of which may be damaged. The backup has `rows` accounting rows."""
    server, layout = ServerFolder(folders.server), manifest.layout
    if not _is_same_pool(folders, layout):
        return Replaced()
    mark, members = high_water.read_mark(server), high_water.read_members(server)
    if (mark is None or members is None) and layout.has_own_redis:
        with suppress(LullError):
            mark, members = _from_log(folders, layout, scratch)
    if mark is None:
        return Replaced()
    old_epoch = epoch.read(server)
    follows = old_epoch.known_up_to(mark.position)
    if follows.get(manifest.epoch.id, -1) < manifest.position:  # such as an earlier rehearsal's
        return Replaced(mark)
    shared = min(rows, old_epoch.restored_rows) if old_epoch.id != manifest.epoch.id else rows
    billed = old_epoch.billed_since | {old_epoch.id: _billed_after(server, shared)}
    return Replaced(mark, members, follows if members else {}, billed)


def carry_checkpoints(present: Folders, unpacked: Folders, state: PoolState) -> None:
    """Links in the checkpoints that the restored jobs need, since a backup holds none."""
    source, target = (ServerFolder(one.server).checkpoints for one in (present, unpacked))
    for job in state.jobs.values():
        for one in job.checkpoints:
            name = Path(
                state.cluster_of(job).owner, checkpoint_name(job.id, one.attempt, one.number)
            )
            with suppress(OSError):  # the job then falls back on an older one, or starts afresh
                (target / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                (target / name).hardlink_to(source / name)


def carry_authority(present: Folders, unpacked: Folders, layout: PoolLayout) -> None:
    """Keeps an authority that is newer than the backup's, since tokens may trust no other."""
    if layout.sharing and _has_later_authority(present, layout):
        later, target = Authority.read(ServerFolder(present.server)), ServerFolder(unpacked.server)
        write_private(target.authority_key, later.encode())
        write_private(target.authority, certificate := pem_of_all(later.certificate))
        layout.sharing = replace(layout.sharing, authority=certificate.decode())


def _has_later_authority(folders: Folders, layout: PoolLayout) -> bool:
    with suppress(OSError, ValueError):
        if layout.sharing:
            return Authority.read(ServerFolder(folders.server)).succeeds(layout.sharing.authority)
    return False


def _is_same_pool(folders: Folders, layout: PoolLayout) -> bool:
    """Compares the authority, or a personal pool's viewer secret, which never changes."""
    if _has_later_authority(folders, layout):
        return True
    with suppress(OSError):
        if layout.sharing:
            authority = ServerFolder(folders.server).authority.read_text()
            return layout.sharing.authority.strip() in authority
    with suppress(LullError, OSError):
        return PoolLayout.read(folders).secrets.get(str(VIEWER)) == layout.secrets[str(VIEWER)]
    return False


def _from_log(folders: Folders, layout: PoolLayout, scratch: Path) -> tuple[Mark, Members]:
    server = ServerFolder(folders.server)
    with private_redis.on_copy(layout, folders, scratch) as redis:
        if high_water.reached(server)[0] > log.head_and_end(redis)[1]:
            raise LullError("the log has lost its end, and perhaps a revocation with it")
        snapshots = Snapshots.of(server)
        state = snapshots.load(redis)
        for page in snapshots.archive.pages(redis, state.position):
            for logged in page:
                apply(state, logged)
    return Mark.of(state), state.members


def _billed_after(server: ServerFolder, serial: int) -> dict[str, int]:
    with suppress(sqlite3.Error), reading(server.accounting) as database:
        query = "SELECT job, serial FROM attempts WHERE serial > ? AND billed"
        return dict(database.execute(query, (serial,)))
    return {}
