"""Restores a pool from its backup. An existing folder is set aside, never deleted."""

import secrets
import sqlite3
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from lull.admin.failover import enrolment
from lull.admin.pool import (
    private_redis,
    processes,
    redis_server,
    replaced,
    restored_config,
    set_aside,
    setup,
)
from lull.admin.pool.backup import Manifest
from lull.admin.pool.layout import SERVER, Folders, PoolLayout
from lull.admin.pool.replaced import Replaced
from lull.admin.pool.unpacking import unpack
from lull.admin.server import site_redis
from lull.client.user_folder import UserFolder, is_home_chosen, server_advice
from lull_events.model import facts, keys
from lull_events.model.access import Principal
from lull_events.model.facts import Fact, Logged
from lull_events.model.records import PoolState
from lull_events.store import log, views
from lull_events.store.connection import Command, Connection
from lull_formats.durability import sync_folder
from lull_formats.errors import InputError, LullError, did_you_mean
from lull_services.projections import accounting
from lull_services.scheduler.rules import pool_restore
from lull_services.state.apply import apply
from lull_services.storage import epoch, high_water
from lull_services.storage.archive import Archive
from lull_services.storage.folder import ServerFolder
from lull_services.storage.snapshots import Snapshots
from lull_services.storage.sqlite import fill_from
from lull_workers.system import rights


class Restored(NamedTuple):
    layout: PoolLayout
    taken_ms: int
    state: PoolState
    tokens: list[str]  # the principals whose tokens are valid
    revoked: list[str]  # tokens that were valid in the backup, and are not now
    needs_confirmation: bool  # some of `tokens` may have been revoked after the backup
    earlier: Path | None = None  # where the replaced folder was moved


def _refuse_tokens(tokens: list[str]) -> None:
    raise LullError(f"an administrator must confirm these tokens first: {', '.join(tokens)}.")


def restore(
    home: UserFolder,
    file: Path,
    notify: Callable[[str], None],
    revoke: Collection[Principal] = (),
    confirm: Callable[[list[str]], None] = _refuse_tokens,
) -> Restored:
    """Restores a backup.

    If revocations after the backup are unknown, `confirm` gets the valid tokens and may raise to
    stop.
    """
    _check_owner(home)
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home.path, prefix=set_aside.UNFINISHED) as scratch:
        unpacked = Folders(Path(scratch, "pool"))
        manifest = unpack(file, ServerFolder(unpacked.server))
        layout, folders = manifest.layout, Folders(home.folder(manifest.layout.name))
        _check_account(home, layout, folders)
        _check_stopped(folders)
        if folders.is_replicated:  # what is restored is a single server
            enrolment.check_others_are_stopped(ServerFolder(folders.server))
        if not layout.has_own_redis:
            site_redis.check_free_for_restore(layout)
        restored, commands = _prepare(folders, unpacked, manifest, notify, revoke)
        if restored.needs_confirmation:
            confirm(restored.tokens)
        _check_stopped(folders)
        with _redis_for(layout, unpacked) as redis:
            _fill(redis, unpacked, restored.state, commands)
        replaced.carry_checkpoints(folders, unpacked, restored.state)
        layout.write(unpacked)
        earlier = _set_aside(folders)
        unpacked.root.rename(folders.root)
        sync_folder(folders.root.parent)
    setup.complete(layout, running=())
    layout.folder_id = folders.id
    setup.write_files(home, layout, setup.read_settings(layout))
    home.stopped_marker(layout.name).touch()
    return restored._replace(earlier=earlier)


def rehearse(
    home: UserFolder, file: Path, notify: Callable[[str], None], revoke: Collection[Principal] = ()
) -> Restored:
    """Restores into a temporary folder, and discards it. A site's Redis is not contacted."""
    with tempfile.TemporaryDirectory(prefix="lull-restore-") as scratch:
        unpacked = Folders(Path(scratch, "pool"))
        manifest = unpack(file, ServerFolder(unpacked.server), keeps_jobs_files=False)
        folders = Folders(home.folder(manifest.layout.name))
        restored, commands = _prepare(folders, unpacked, manifest, notify, revoke)
        if manifest.layout.has_own_redis:
            with private_redis.started(manifest.layout, unpacked.redis) as redis:
                _fill(redis, unpacked, restored.state, commands)
    return restored


def verify(file: Path, scratch: Path) -> None:
    """Checks every checksum and replays the log, in a new folder. Raises if the backup is bad."""
    server = ServerFolder(Folders(scratch).server)
    manifest = unpack(file, server, keeps_jobs_files=False)
    _replay(Archive(server.archive), manifest.position)


def _check_owner(home: UserFolder) -> None:
    """Refuses to restore as root into another account's home, which could not open the files."""
    nearest = next(path for path in (home.path, *home.path.parents) if path.exists())
    if rights.is_administrator() and nearest.stat().st_uid != 0:
        raise LullError(f"{nearest} is not root's. Run this as its owner, with 'sudo -u'.")


def _check_account(home: UserFolder, layout: PoolLayout, folders: Folders) -> None:
    advice = server_advice() if layout.sharing and not folders.root.exists() else None
    account = next(name.partition(":")[2] for name in layout.secrets if name.startswith("admin:"))
    if rights.is_administrator() and not is_home_chosen() and account != "root":
        advice = f"It belongs to the account {account}: run this with 'sudo -u {account}'."
    if advice:
        cause = f"pool '{layout.name}' would be restored into {home.path}"
        raise LullError(f"{cause}. {advice} Or set LULL_HOME to have it there.")


def _check_stopped(folders: Folders) -> None:
    if processes.running(folders):
        advice = "Stop it first, or rehearse with 'lull restore --check'."
        raise LullError(f"pool '{folders.root.name}' is running. {advice}")


def _prepare(
    present: Folders,
    unpacked: Folders,
    manifest: Manifest,
    notify: Callable[[str], None],
    revoke: Collection[Principal],
) -> tuple[Restored, list[Command]]:
    """Prepares `unpacked`, and returns the commands for Redis. Nothing else is written."""
    layout, server = manifest.layout, ServerFolder(unpacked.server)
    state, rows = _replay(Archive(server.archive), manifest.position)
    restored_config.choose(layout, present, unpacked, notify)
    if layout.has_own_redis:
        layout.redis_program = str(redis_server.find(notify))
    setup.renew_server_secret(layout)  # so the restored pool cannot log in to the original's Redis
    old = replaced.read(present, manifest, rows, unpacked.root.parent)
    replaced.carry_authority(present, unpacked, layout)
    had = _token_names(state)
    commands = _commands(manifest, state, _opening_facts(manifest, state, old, revoke))
    follows = manifest.epoch.known_up_to(manifest.position) | old.follows
    epoch.write(server, epoch.Epoch(secrets.token_hex(8), follows, rows, old.billed_since))
    have = _token_names(state)
    tokens = sorted({*layout.secrets, *have} - {str(SERVER)})
    needs_confirmation = bool(have) and old.members is None
    return Restored(
        layout, manifest.taken_ms, state, tokens, sorted(had - have), needs_confirmation
    ), commands


def _token_names(state: PoolState) -> set[str]:
    return set(map(str, state.members.digests()))


def _replay(archive: Archive, head: int) -> tuple[PoolState, int]:
    """Applies the whole log, and returns the state and the number of accounting rows."""
    with closing(sqlite3.connect("")) as database:  # a temporary file
        database.executescript(accounting.Accounting.schema)
        with archive.base() as base:
            state = base.state()
            fill_from(database, base, accounting.Accounting.name, archive.folder.parent)
        try:
            while state.position < head:
                page = log.decode_page(archive.entries(state.position), state.position)
                accounting.record(database, [apply(state, logged) for logged in page])
        except log.LogDamaged:
            cause = f"the backup's log is damaged or cut off after fact {state.position}"
            raise InputError(cause, "Nothing was changed. Try an earlier backup.") from None
        return state, database.execute("SELECT count(*) FROM attempts").fetchone()[0]


def _opening_facts(
    manifest: Manifest, state: PoolState, old: Replaced, revoke: Collection[Principal]
) -> Iterator[Fact]:
    """Yields the new epoch's first facts. Apply each before taking the next."""
    used = (old.mark.last_cluster, old.mark.last_attempt)
    yield from pool_restore.begin(state, manifest.taken_ms, time.time_ns() // 10**6, used)
    if old.members is None:
        yield from pool_restore.end_invitations(state)
    else:
        yield from pool_restore.carry_members(state, old.members)
    for principal in revoke:
        if not manifest.layout.sharing or str(principal) in manifest.layout.secrets:
            cause = f"{principal} cannot be revoked, since it is part of the pool itself"
            raise InputError(cause, "Nothing was changed.")
        if principal.role == "desktop" and principal.name not in state.members.machines:
            advice = did_you_mean(principal.name, state.members.machines, "Nothing was changed.")
            raise InputError(f"the pool has no machine '{principal.name}' to revoke", advice)
        yield from pool_restore.revoke(state, principal)


def _commands(manifest: Manifest, state: PoolState, first: Iterable[Fact]) -> list[Command]:
    now_ms, commands = time.time_ns() // 10**6, list[Command]()
    for fact in first:
        apply(state, logged := Logged(state.position + 1, now_ms, fact))
        entry = (f"{logged.position}-0", facts.VERSION, msgspec.json.encode(logged))
        commands.append(("XADD", keys.LOG, *entry))
    for cluster in manifest.environments.keys() & state.clusters.keys():
        table = msgspec.json.encode(manifest.environments[cluster])
        commands.append(("HSET", keys.ENVIRONMENTS, cluster, table))
    commands.append(("SET", keys.HEAD, state.position))
    # No job log is rewritten.
    commands.append(views.mark_progress(keys.JOB_LOGS_PROGRESS, manifest.position))
    return commands


@contextmanager
def _redis_for(layout: PoolLayout, unpacked: Folders) -> Iterator[Connection]:
    if layout.has_own_redis:
        with private_redis.started(layout, unpacked.redis) as redis:
            yield redis
        return
    site_redis.check_free_for_restore(layout)
    site_redis.prepare(layout)
    with Connection(layout.token(SERVER), timeout_s=120) as redis:
        yield redis


def _fill(redis: Connection, unpacked: Folders, state: PoolState, commands: list[Command]) -> None:
    server = ServerFolder(unpacked.server)
    redis.transaction(commands)
    Snapshots.of(server).save(state, redis)
    with closing(high_water.Recorder(server)) as recorder:
        recorder.note_members(state.members)
        recorder.note_committed(state)


def _set_aside(folders: Folders) -> Path | None:
    folders.root.parent.mkdir(mode=0o700, exist_ok=True)
    return set_aside.move(folders) if folders.root.exists() else None
