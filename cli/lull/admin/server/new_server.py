"""Creates a shared pool, and does its keeper's periodic maintenance."""

import logging
import re
import socket
from collections.abc import Sequence
from pathlib import Path

import msgspec

from lull.admin.pool import processes, setup
from lull.admin.pool.layout import SERVER, Folders, PoolLayout, Sharing, SiteRedis
from lull.admin.server import certificates, site_redis
from lull.client.user_folder import UserFolder, server_advice
from lull_events.model import keys
from lull_events.store.connection import LOCAL_POOL, Connection
from lull_formats.config.published import Policies
from lull_formats.errors import InputError, LullError, excerpt
from lull_services.storage.folder import ServerFolder
from lull_workers.system import rights

_HOST = re.compile(r"[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?")
_REDIS_PORT, _WEB_PORT = 9620, 9621
_JOIN_AGAIN = (
    "the tokens given out so far hold the old port. Machines must join again, with a new token "
    "from 'lull machine add', and users of 'lull login' need one from 'lull user add'."
)
_FIRST_CONFIG = """\
# The pool's settings, and every desktop's policy. Run condor_reconfig after a change.
# A file groups/NAME.conf beside this one overrides it for the machines of that group.
use POLICY : OwnerFirst

# Machines with the same value share their users' folders. Without one, none do.
# FILESYSTEM_DOMAIN = example.org
"""

logger = logging.getLogger(__name__)


def create(
    home: UserFolder,
    name: str,
    hosts: Sequence[str],
    listen: str | None,
    ports: tuple[int | None, int | None],
    config_file: Path | None,
    site: SiteRedis | None,
) -> tuple[PoolLayout, list[str]]:
    """Creates the pool, and returns its layout and warnings.

    On an existing pool it keeps the authority, the tokens and the options that are not given.
    """
    if name == LOCAL_POOL:
        raise InputError(f"'{name}' is reserved for personal pools", "Choose another name.")
    for host in (*hosts, *([] if listen is None else [listen])):
        check_host(host)
    folders = Folders(home.folder(name))
    layout, server = PoolLayout.read(folders), ServerFolder(folders.server)
    if folders.is_replicated and (layout.is_witness or hosts or listen or any(ports) or site):
        advice = "To change its names, ports or Redis, run 'lull server alone' first."
        raise LullError(f"pool '{name}' has a standby or a witness. {advice}")
    if not layout.secrets:
        check_account(home, name)
    if layout.secrets and not layout.sharing:
        raise LullError(f"'{name}' is a pool of 'lull up'. Choose another name with --pool.")
    earlier, was = layout.sharing, (layout.redis_port, layout.web_port)
    listen = listen or (earlier.listen if earlier else "0.0.0.0")
    layout.redis_port = ports[0] or layout.redis_port or _REDIS_PORT
    layout.web_port = ports[1] or layout.web_port or _WEB_PORT
    if layout.redis_port == layout.web_port:
        raise InputError(f"--port and --web-port are both {layout.web_port}", "Change one.")
    moves = earlier and (earlier.listen, *was) != (listen, layout.redis_port, layout.web_port)
    if moves and processes.running(folders):
        advice = "Stop it first, with 'systemctl stop lull-server' or 'lull down'."
        raise LullError(
            f"pool '{name}' is running, so its address and ports cannot change. {advice}"
        )
    config_file = config_file or Path(layout.config_file or folders.root / "pool.conf")
    if not layout.config_file and config_file.parent == folders.root and not config_file.exists():
        folders.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        config_file.write_text(_FIRST_CONFIG)
    layout.config_file = str(config_file.absolute())
    authority = earlier.authority if earlier else certificates.create_authority(server, name)
    names = [*hosts, *(earlier.hosts if earlier else ())] or [socket.getfqdn()]
    had = earlier.site_redis if earlier else None
    site = site or had
    layout.sharing = Sharing(list(dict.fromkeys(names)), listen, authority, site)
    setup.complete(layout, running=())
    settings = setup.read_settings(layout)
    if site:
        site_redis.prepare(layout, is_new=_address(site) != _address(had))
    setup.write_files(home, layout, settings)
    moved = [_JOIN_AGAIN] if was[0] != layout.redis_port and _has_members(layout, folders) else []
    return layout, settings.warnings + moved


def check_host(host: str) -> None:
    if not _HOST.fullmatch(host):
        raise InputError(f"{excerpt(host)} is not a host name or IPv4 address", "Correct it.")


def check_account(home: UserFolder, name: str) -> None:
    if rights.is_administrator() and (advice := server_advice()):
        cause = f"pool '{name}' would be made in {home.path}, and run as root"
        raise LullError(f"{cause}. {advice} Or set LULL_HOME to have it there.")


def _address(site: SiteRedis | None) -> tuple[str, int] | None:
    return (site.host, site.port) if site else None


def _has_members(layout: PoolLayout, folders: Folders) -> bool:
    """Whether tokens have been given out, which hold Redis's port."""
    if not layout.has_own_redis:
        return False
    users = re.findall(r"(?m)^user (\S+)", (folders.redis / "users.acl").read_text())
    return bool(set(users) - {"default", *layout.secrets})


def admit_members(layout: PoolLayout, folders: Folders, policies: Policies) -> None:
    """Lets the members connect, and publishes the desktops' policies. Redis must be up."""
    if layout.has_own_redis:
        load_certificate(layout, folders)
    else:
        site_redis.prepare(layout)
    payload = msgspec.json.encode(policies)
    with Connection(layout.token(SERVER)) as redis:
        if [fields[1] for _, fields in redis.read_stream(keys.POLICIES, 0, 1)] != [payload]:
            redis.call("XADD", keys.POLICIES, "MAXLEN", 1, "*", "v1", payload)


def load_certificate(layout: PoolLayout, folders: Folders) -> None:
    certificate = str(ServerFolder(folders.server).certificate)
    with Connection(layout.token(SERVER)) as redis:
        redis.call("CONFIG", "SET", "tls-cert-file", certificate)  # which reads it again


def maintain(folders: Folders) -> bool:
    """Renews the certificate, and checks Redis. True if the web service must be restarted."""
    layout, server = PoolLayout.read(folders), ServerFolder(folders.server)
    if layout.sharing is None:
        return False
    renewed = certificates.renew(server, layout.sharing.all_names)
    if renewed:
        logger.info("the server has a new certificate")
    if folders.is_replicated:
        return renewed  # the guard has Redis read it
    try:
        if layout.has_own_redis:
            load_certificate(layout, folders)
        else:
            site_redis.maintain(layout)  # a restarted Redis may have lost its users
    except LullError as error:
        logger.warning("%s", error)
    return renewed
