"""Checks a local pool's config files, and writes the files that its services start from."""

import contextlib
import errno
import os
import pwd
import random
import secrets
import socket
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from lull.admin.pool import redis_files
from lull.admin.pool.layout import (
    LOOPBACK,
    PROJECTIONS,
    REDIS,
    SCHEDULER,
    SERVER,
    VIEWER,
    WEB,
    Folders,
    PoolLayout,
    Service,
)
from lull.client.user_folder import UserFolder
from lull_events.host import this_machine
from lull_events.host.files import write_private
from lull_events.model.access import Principal, checked_name
from lull_events.model.members import digest_of
from lull_formats.config import (
    Config,
    DesktopSettings,
    PoolSettings,
    advice_on,
    desktop_config,
    published,
)
from lull_formats.errors import LullError, did_you_mean
from lull_services.storage.folder import ServerFolder, WebSetup
from lull_workers.base import setup as worker
from lull_workers.core.policy_check import PolicyCheck

BASE_POLICY = "Personal"  # the owner of these desktops is the one who waits for the jobs

# Below the kernel's range for outgoing connections, which could take a port during a restart.
_PORTS = range(20000, 32000)


class Settings(NamedTuple):
    pool: PoolSettings
    desktops: dict[str, DesktopSettings]
    warnings: list[str]
    policies: published.Policies  # for a shared pool's desktops


def apply_arguments(
    layout: PoolLayout,
    config_file: Path | None,
    desktops: Mapping[str, Path | None],
    forget: Collection[str],
) -> None:
    """Applies this `lull up`'s arguments over the earlier ones."""
    for name in forget:
        if name not in layout.desktops:
            advice = did_you_mean(name, layout.desktops, "'lull status' lists them.")
            raise LullError(f"there is no desktop '{name}' to forget. {advice}")
    layout.desktops = {name: file for name, file in layout.desktops.items() if name not in forget}
    kept = {"--config FILE": None if config_file else layout.config_file} | {
        f"--desktop {name}=FILE, or --forget {name}": file
        for name, file in layout.desktops.items()
        if not desktops.get(name)
    }
    for remedy, path in kept.items():
        if path and not os.path.exists(path):
            raise LullError(f"{path}, from an earlier 'lull up', is gone. Give {remedy}.")
    if config_file:
        layout.config_file = str(config_file.absolute())
    for name, file in desktops.items():
        earlier = layout.desktops.get(checked_name(name))
        layout.desktops[name] = str(file.absolute()) if file else earlier
    if layout.sharing and layout.desktops:
        raise LullError(f"'{layout.name}' is a shared pool. Add desktops with 'lull join'.")
    if not layout.sharing:
        layout.desktops = layout.desktops or {this_machine.name(): None}


def config_of(layout: PoolLayout, desktop: str | None) -> Config:
    """A desktop's settings: its own file over the pool's."""
    files = (layout.config_file, desktop and layout.desktops[desktop])
    paths = [Path(file) for file in files if file]
    return desktop_config(BASE_POLICY, paths, os.environ, this_machine.detected())


def read_settings(layout: PoolLayout, only: Collection[str] = ()) -> Settings:
    configs = {
        name: config_of(layout, name) for name in layout.desktops if name in only or not only
    }
    desktops = {name: DesktopSettings.of(config) for name, config in configs.items()}
    advice = [line for name in desktops for line in advice_on(configs[name], desktops[name])]
    layers = (
        published.layers_of(Path(layout.config_file))
        if layout.sharing and layout.config_file
        else {}
    )
    for files in layers.values():
        config = desktop_config(
            published.BASE_POLICY, files, {}, this_machine.detected(), is_default=True
        )
        published.filesystem_of(config)
        advice += advice_on(config, DesktopSettings.of(config))
    policies = {group: published.flattened(files) for group, files in layers.items()}
    pool = PoolSettings.of(config_of(layout, None))
    if trouble := pool.upkeep.folder_trouble():
        advice.append(trouble)
    return Settings(pool, desktops, list(dict.fromkeys(advice)), policies)


def lost_protections(folders: Folders, settings: Settings) -> Iterator[str]:
    """Warns of desktops whose jobs would stop yielding. Call it before `write_files`."""
    for name, new in settings.desktops.items():
        with contextlib.suppress(OSError, ValueError):  # a new desktop has nothing to lose
            old = worker.Setup.read(folders.desktop(name)).settings
            if (
                old.ad != new.ad
                and PolicyCheck(old.ad).yields()
                and not PolicyCheck(new.ad).yields()
            ):
                yield f"jobs on {name} yielded to its owner until now, and no longer will."


def administrator() -> Principal:
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # an id without an account, as in some containers
        name = os.environ.get("USER") or f"uid{os.getuid()}"
    return Principal("admin", this_machine.as_name(name))


def members(layout: PoolLayout) -> list[Principal]:
    return [administrator(), VIEWER, *(Principal("desktop", name) for name in layout.desktops)]


def complete(layout: PoolLayout, running: Collection[Service]) -> None:
    """Gives the layout the ports and the secrets that it lacks."""
    if REDIS not in running and not layout.sharing:
        layout.redis_port = _free_port(layout.redis_port, other=layout.web_port)
    if WEB not in running and not layout.sharing:
        layout.web_port = _free_port(layout.web_port, other=layout.redis_port)
    for principal in (SERVER, *members(layout)):
        layout.secrets.setdefault(str(principal), secrets.token_hex(24))


def claim_folder(layout: PoolLayout, folders: Folders, running: Collection[Service]) -> None:
    """Gives a copied folder a new server secret, which the original's Redis refuses.

    A service that can log in to a Redis therefore knows that it is this pool's.
    """
    is_copy = layout.folder_id != folders.id and not running
    if is_copy and layout.has_own_redis:
        renew_server_secret(layout)
    elif is_copy and layout.folder_id:
        from lull.admin.server import site_redis

        site_redis.refuse_second_server(layout)
    layout.folder_id = folders.id


def renew_server_secret(layout: PoolLayout) -> None:
    layout.secrets[str(SERVER)] = secrets.token_hex(24)


def check_ports(layout: PoolLayout) -> None:
    """Refuses ports in use. A shared pool cannot take others, since its tokens hold the address."""
    for port in [layout.redis_port] * layout.has_own_redis + [layout.web_port]:
        if layout.sharing and is_taken(layout.sharing.listen, port):
            advice = "Stop that program, or choose other ports with 'lull server init'."
            cause = f"port {port} is in use, perhaps by another copy of pool '{layout.name}'"
            raise LullError(f"{cause}. {advice}")


def _free_port(preferred: int, other: int) -> int:
    port = preferred
    while port in (0, other) or is_taken(LOOPBACK, port):
        port = random.SystemRandom().choice(_PORTS)
    return port


def is_taken(address: str, port: int) -> bool:
    try:
        socket.create_server((address, port)).close()
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


def write_files(home: UserFolder, layout: PoolLayout, settings: Settings) -> set[Service]:
    """Writes the services' files, and returns the services that have to be restarted."""
    folders = Folders(home.folder(layout.name))
    server = ServerFolder(folders.server)
    layout.write(folders)
    if layout.has_own_redis:
        _write_redis_files(folders, layout)
    token = layout.token(administrator())
    if folders.is_replicated:
        from lull_services.storage.standby import standing

        token = msgspec.structs.replace(token, servers=standing.read(server).record.servers)
    write_private(home.token_file(layout.name), token.encode().encode())
    changed = set()
    if write_private(server.token_file, layout.token(SERVER).encode().encode()):
        changed |= {SCHEDULER, PROJECTIONS, WEB}
    pool_settings = settings.pool
    if layout.sharing:
        from lull.admin.server import certificates

        founders = {name: digest_of(secret) for name, secret in layout.secrets.items()}
        del founders[str(SERVER)]
        pool_settings = msgspec.structs.replace(pool_settings, founders=founders)
        if certificates.renew(server, layout.sharing.all_names):
            changed.add(WEB)
    if write_private(server.web_file, msgspec.json.encode(_web_setup(layout))):
        changed.add(WEB)
    if write_private(server.settings_file, msgspec.json.encode(pool_settings)):
        changed |= {SCHEDULER, PROJECTIONS}
    for name, desktop in settings.desktops.items():
        setup = worker.Setup(layout.token(Principal("desktop", name)), this_machine.name(), desktop)
        folder = folders.desktop(name)
        exists = (folder / worker.FILE_NAME).exists()
        if exists and worker.Setup.read(folder).needs_restart_for(setup):
            changed.add(Service("worker", name))
        setup.write(folder)
    return changed


def _web_setup(layout: PoolLayout) -> WebSetup:
    redis, listen = layout.token(VIEWER), layout.sharing.listen if layout.sharing else LOOPBACK
    return WebSetup(layout.name, listen, layout.web_port, redis.host, redis.port, redis.authority)


def _write_redis_files(folders: Folders, layout: PoolLayout) -> None:
    """Writes Redis's files. Redis starts in its folder, so no path has to be quoted for it."""
    local = f"\nbind {LOOPBACK}\nport {layout.redis_port}\naclfile users.acl\n"
    if layout.sharing:
        certificate = f"../server/{ServerFolder(folders.server).certificate.name}"
        local = (
            f"\nbind {layout.sharing.listen}\nport 0\ntls-port {layout.redis_port}\n"
            f"aclfile users.acl\ntls-cert-file {certificate}\ntls-key-file {certificate}\n"
            "tls-auth-clients no\nprotected-mode no\n"
        )
    if folders.is_replicated:
        from lull.admin.failover import own_redis

        local += own_redis.settings(layout, ServerFolder(folders.server))
    write_private(folders.redis / "redis.conf", (redis_files.shipped_settings() + local).encode())
    redis_files.admit_server(folders, layout)
