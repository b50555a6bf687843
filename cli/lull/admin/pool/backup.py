"""Backs up a pool into one tar file.

The file has the log, the jobs' environments and files, the secrets and the config files. The views
are left out, since they can be rebuilt from the log.
"""

import hashlib
import io
import os
import re
import shutil
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from lull.admin.pool import private_redis, setup
from lull.admin.pool.layout import SERVER, Folders, PoolLayout
from lull_events.host import this_machine
from lull_events.model import keys
from lull_events.store import log
from lull_events.store.connection import Connection, position_of
from lull_events.store.log import LogDamaged
from lull_formats.config import desktop_config, published
from lull_formats.config.published import layers_of
from lull_formats.durability import sync_folder
from lull_formats.errors import LullError
from lull_formats.table import Table
from lull_services.projections.retention import archive_locked
from lull_services.storage import base, epoch, high_water
from lull_services.storage.archive import Archive
from lull_services.storage.epoch import Epoch
from lull_services.storage.folder import ServerFolder

MANIFEST = "manifest.json"
CONFIG = "config"  # a folder; the pool's file, its groups, and a personal pool's desktops
FORMAT = 1
_INCLUDE = re.compile(r"(?im)^\s*@?include\b")
CHECKSUM = "comment"  # the header of each member that has its SHA-256; tar programs ignore it


class Manifest(msgspec.Struct, frozen=True):
    format: int
    taken_ms: int
    position: int
    layout: PoolLayout = msgspec.field(name="plan")
    environments: dict[int, Table]
    epoch: Epoch = Epoch()


def _config_layers(layout: PoolLayout) -> dict[str, list[Path]]:
    """For each config file's name in a backup, the files that it overrides and then itself."""
    below = [Path(layout.config_file)] if layout.config_file else []
    found = {
        f"desktops/{name}.conf": [*below, Path(file)]
        for name, file in layout.desktops.items()
        if file
    }
    for group, layers in layers_of(below[0]).items() if below else ():
        found[f"groups/{group}.conf" if group else "pool.conf"] = layers
    return found


def _with_includes(layout: PoolLayout, layers: list[Path], scratch: Path) -> Path:
    """The last config file or, if it has includes, a flat copy with all their settings."""
    base = published.BASE_POLICY if layout.sharing else setup.BASE_POLICY

    def settings_with(last: Path) -> dict[str, str]:
        config = desktop_config(base, [*layers[:-1], last], {}, this_machine.detected())
        return {one.name: one.text for one in config.macros.definitions.values()}

    with suppress(OSError, LullError):  # a config that is broken or gone must not stop a backup
        if _INCLUDE.search(layers[-1].read_text(errors="replace")):
            wanted, copy = settings_with(layers[-1]), Path(tempfile.mkdtemp(dir=scratch), "conf")
            copy.write_text(f"# The settings of {layers[-1]}, with those of its includes.\n")
            for _ in range(2):  # again, since setting one owner rule can reset the others
                missing = wanted.items() - settings_with(copy).items()
                with copy.open("a") as file:
                    file.writelines(_assignment(*setting) for setting in sorted(missing))
            return copy
    return layers[-1]


def _assignment(name: str, text: str) -> str:
    return f"{name} @=end\n{text}\n@end\n" if "\n" in text else f"{name} = {text}\n"


def write(folders: Folders, target: Path) -> Manifest:
    """Backs up a running pool, as of one position of its log."""
    if folders.is_replicated and not folders.active_marker.exists():
        raise LullError("this server is not the active one, so make the backup on the other.")
    layout = PoolLayout.read(folders)
    with Connection(layout.token(SERVER), timeout_s=30) as redis:
        try:
            high_water.checked_head(ServerFolder(folders.server), redis)
        except LogDamaged as damage:
            raise LullError(f"no backup is made, since {damage}") from None
        return _write(folders, layout, redis, target)


def salvage(folders: Folders, target: Path) -> Manifest:
    """Backs up a stopped pool as far as its log goes, even if the log has lost its end."""
    layout = PoolLayout.read(folders)
    with (
        private_redis.on_copy(layout, folders, folders.root)
        if layout.has_own_redis
        else Connection(layout.token(SERVER), timeout_s=30)
    ) as redis:
        if log.head_and_end(redis)[1] < max(Archive(ServerFolder(folders.server).archive).end(), 1):
            raise LullError("Redis has lost the whole log, so only an earlier backup can help.")
        return _write(folders, layout, redis, target)


def _write(folders: Folders, layout: PoolLayout, redis: Connection, target: Path) -> Manifest:
    server = ServerFolder(folders.server)
    with (
        archive_locked(server),
        tempfile.TemporaryDirectory(dir=folders.root, prefix="backup-") as scratch,
    ):
        newest, flat = redis.transaction(
            [("XREVRANGE", keys.LOG, "+", "-", "COUNT", 1), ("HGETALL", keys.ENVIRONMENTS)]
        )
        head = position_of(newest[0][0]) if newest else 0
        tables = (msgspec.json.decode(table, type=Table) for table in flat[1::2])
        environments = dict(zip(map(int, flat[::2]), tables, strict=True))
        current_epoch = msgspec.structs.replace(epoch.read(server), billed_since={})
        manifest = Manifest(
            FORMAT, time.time_ns() // 10**6, head, layout, environments, current_epoch
        )
        whole = _whole_log(redis, Archive(server.archive), Archive(Path(scratch)), head)
        files = {f"archive/{segment.path.name}": segment.path for segment in whole.segments()}
        files[f"archive/{base.NAME}"] = server.archive / base.NAME
        for name, layers in _config_layers(layout).items():
            files[f"{CONFIG}/{name}"] = _with_includes(layout, layers, Path(scratch))
        files |= {path.name: path for path in (server.authority, server.authority_key)}
        files |= {
            f"files/{path.parent.name}/{path.name}": path
            for path in server.files.glob("*/*")
            if not path.name.startswith("unfinished-")  # an upload that is under way
        }
        try:
            _pack(target, manifest, {name: path for name, path in files.items() if path.exists()})
        except OSError as error:
            if error.filename in map(str, files.values()):
                raise LullError(f"cannot read {error.filename}: {error.strerror}.") from None
            advice = "Name a folder that has room, and in which this account may write."
            raise LullError(f"cannot write {target}: {error.strerror}. {advice}") from None
    return manifest


def _whole_log(redis: Connection, live: Archive, copy: Archive, head: int) -> Archive:
    for attempts_left in (2, 1, 0):  # the server may move facts from Redis to its disk meanwhile
        shutil.rmtree(copy.folder)
        copy.folder.mkdir(mode=0o700)
        for segment in live.segments():
            if segment.last <= head:
                (copy.folder / segment.path.name).symlink_to(segment.path)
        try:
            copy.copy_from(redis, head)
            break
        except LullError:
            if not attempts_left:
                raise
    if damage := next(live.damage(), None):
        raise LullError(f"no backup is made, since {damage}")
    return copy


def _pack(target: Path, manifest: Manifest, files: dict[str, Path]) -> None:
    """Writes the tar file. An earlier backup of that name stays until this one is complete."""
    with tempfile.NamedTemporaryFile(dir=target.parent, prefix=f".{target.name}.") as draft:
        with tarfile.open(fileobj=draft, mode="w") as tar:
            _add(tar, MANIFEST, io.BytesIO(msgspec.json.encode(manifest)), manifest.taken_ms)
            for name, path in files.items():
                # A job's files go when it leaves the queue, which it may have done just now.
                may_be_gone = [FileNotFoundError] * name.startswith("files/")
                with suppress(*may_be_gone), path.open("rb") as file:
                    _add(tar, name, file, manifest.taken_ms)
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, finished := f"{draft.name}.finished")
        os.replace(finished, target)
    sync_folder(target.parent)


def _add(
    tar: tarfile.TarFile, name: str, data: io.BytesIO | io.BufferedReader, taken_ms: int
) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode, entry.mtime = data.seek(0, os.SEEK_END), 0o600, taken_ms // 1000
    data.seek(0)
    entry.pax_headers = {CHECKSUM: hashlib.file_digest(data, "sha256").hexdigest()}
    data.seek(0)
    tar.addfile(entry, data)
