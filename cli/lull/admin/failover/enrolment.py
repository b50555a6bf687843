"""Invites a standby or a witness, sets them up, and goes back to one server."""

import base64
import secrets
import shutil
import socket
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
import psutil
from msgspec import Struct
from msgspec.structs import replace

from lull.admin.failover import verdicts
from lull.admin.pool import private_redis, processes, redis_server, setup
from lull.admin.pool.layout import GUARD, ONLY_WHILE_ACTIVE, REDIS, SERVER, Folders, PoolLayout
from lull.admin.pool.lifecycle import LocalPool
from lull.admin.server import certificates, new_server
from lull.admin.server.certificates import Authority
from lull.client.user_folder import UserFolder
from lull_events.host.files import write_private
from lull_events.model import keys
from lull_events.model.access import checked_name
from lull_events.store import staging
from lull_events.store.connection import Connection
from lull_formats.errors import InputError, LullError
from lull_services.storage import high_water
from lull_services.storage.folder import ServerFolder
from lull_services.storage.standby import peers, standing
from lull_services.storage.standby.rules import Record, Standing
from lull_services.storage.standby.standing import Links

Kind = Literal["standby", "witness"]

VALID_S = 3600  # the record in an old invitation could mislead a new witness
_TRIES = 3  # since a busy server may miss one call
_PREFIX = "lull-server1_"
_STOP = "'systemctl stop lull-server', or 'lull down'"
_NEWER_REDIS = (
    "a standby needs Redis 7.2 or later, or Valkey. Install one as docs/failover.md describes"
)


class Invitation(Struct, frozen=True):
    kind: Kind
    expires_s: float
    standing: Standing
    links: Links
    layout: PoolLayout
    redis_version: tuple[int, ...]
    peer_certificate: bytes
    authority_key: bytes = b""
    config: str | None = None  # the text of a config file that lies in the pool's folder

    def encode(self) -> str:
        return _PREFIX + base64.urlsafe_b64encode(msgspec.json.encode(self)).decode()

    @classmethod
    def decode(cls, text: str) -> "Invitation":
        try:
            payload = base64.urlsafe_b64decode(text.strip().removeprefix(_PREFIX))
            return msgspec.json.decode(payload, type=cls)
        except (ValueError, RecursionError):
            advice = "Get one with 'lull server invite' on the active server, and copy all of it."
            raise InputError(
                "this is not an invitation for a standby or a witness", advice
            ) from None


def invite(pool: LocalPool, kind: Kind, host: str) -> Invitation:
    """Enters the machine in the record, in place of an earlier one of its kind."""
    new_server.check_host(host)
    folders, folder = pool.folders, ServerFolder(pool.folders.server)
    layout = PoolLayout.read(folders)
    assert layout.sharing
    if not folder.standing.exists():
        _check_is_new(host, layout.sharing.hosts)
        _begin(pool, layout)
    with standing.locked(folder) as own:
        if not own.is_active:
            raise LullError(f"{own.record.active} is the active server. Run this there.")
        other = own.record.witness if kind == "standby" else own.record.standby
        _check_is_new(host, [own.me, other])
        record = _with_standby(own, host) if kind == "standby" else _with_witness(folder, own, host)
        standing.write(folder, own.after(record))
    links, is_server = standing.links(folder), kind == "standby"
    config = Path(layout.config_file or "")
    is_copied = is_server and config == folders.root / "pool.conf"
    shared = {
        name: one for name, one in layout.secrets.items() if is_server and name != str(SERVER)
    }
    hosts = [*dict.fromkeys([host, *layout.sharing.hosts * is_server])]
    return Invitation(
        kind,
        time.time() + VALID_S,
        Standing(host, record),
        links if is_server else replace(links, replica_secret=""),
        replace(layout, secrets=shared, folder_id="", sharing=replace(layout.sharing, hosts=hosts)),
        redis_server.version_of(layout.redis_program) or (),
        certificates.for_peer(Authority.read(folder), host),
        folder.authority_key.read_bytes() if is_server else b"",
        config.read_text(errors="replace") if is_copied else None,
    )


def _check_is_new(host: str, taken: list[str]) -> None:
    if host.lower() in map(str.lower, taken):
        cause = f"{host} is one of the pool's machines already"
        raise InputError(cause, "The two servers and the witness must be three machines.")


def _begin(pool: LocalPool, layout: PoolLayout) -> None:
    """Restarts a single server's services under a guard. Running jobs do not notice."""
    folder = ServerFolder(pool.folders.server)
    assert layout.sharing
    if not layout.has_own_redis:
        advice = "Lull replicates only a Redis that it runs itself."
        raise LullError(f"pool '{layout.name}' uses your site's Redis. {advice}")
    if REDIS not in (running := processes.running(pool.folders)):
        raise LullError(f"pool '{layout.name}' is not running. Start it first.")
    with Connection(layout.token(SERVER)) as redis:
        version = redis.info("server")["redis_version"]
    if tuple(map(int, version.split(".")[:2])) < redis_server.OLDEST_FOR_STANDBY:
        cause = f"pool '{layout.name}' runs on Redis {version}, but {_NEWER_REDIS}"
        raise LullError(f"{cause}, restart the pool, and run this again.")
    settings = setup.read_settings(layout)
    first_port = max(layout.redis_port, layout.web_port) + 1
    links = Links(first_port, first_port + 1, secrets.token_hex(24), secrets.token_hex(24))
    _check_ports(layout, links)
    me = layout.sharing.hosts[0]
    write_private(folder.peer_certificate, certificates.for_peer(Authority.read(folder), me))
    standing.write(folder, Standing(me, Record(1, me), is_complete=True), links)
    setup.write_files(pool.home, layout, settings)
    processes.end([running[one] for one in (*ONLY_WHILE_ACTIVE, REDIS) if one in running], 10)
    pool.up(None, {})


def _check_ports(layout: PoolLayout, links: Links) -> None:
    assert layout.sharing
    for port in (links.sentinel_port, links.peer_port):
        if port > 65535 or setup.is_taken(layout.sharing.listen, port):
            cause = f"port {port} is not free, and a standby needs the two after the pool's own"
            raise LullError(f"{cause}. Stop the program that uses it.")


def _with_standby(own: Standing, host: str) -> Record:
    if own.waits:
        advice = f"To replace it, stop it first with {_STOP}, while the witness runs."
        raise LullError(f"{own.record.standby} is the standby, and may take over. {advice}")
    return replace(own.record.alone(), standby=host)


def _with_witness(folder: ServerFolder, own: Standing, host: str) -> Record:
    """A standby that may take over must first agree to ask the old witness no more."""
    record = own.record.with_witness(host)
    if own.waits:
        try:
            held = peers.offer(folder, record.standby, record).record
        except peers.PeerFailed as failure:
            raise LullError(f"the standby must agree to a new witness, but {failure}") from None
        if held != record:
            raise LullError(f"{held.active} has taken over. Run this there.")
    return record


def accept(
    home: UserFolder, invitation: Invitation, kind: Kind, listen: str | None, is_behind_nat: bool
) -> PoolLayout:
    """Makes the folder from which `lull server run` runs a standby or a witness."""
    layout, me = invitation.layout, invitation.standing.me
    if invitation.kind != kind:
        cause = f"this invitation is for a {invitation.kind}"
        raise InputError(cause, f"Give it to 'lull server {invitation.kind}' on {me}.")
    if time.time() > invitation.expires_s:
        advice = "Get a new one with 'lull server invite', and check this machine's clock."
        raise InputError("this invitation has expired", advice)
    if not is_behind_nat:
        check_is_this_machine(me)
    folders = Folders(home.folder(checked_name(layout.name)))
    if folders.root.exists():
        advice = f"If it is no longer needed, stop it with {_STOP}, and move that folder away."
        raise LullError(
            f"this machine has pool '{layout.name}' already, in {folders.root}. {advice}"
        )
    new_server.check_account(home, layout.name)
    new_server.check_host(listen := listen or "0.0.0.0")
    assert layout.sharing
    layout.sharing = replace(layout.sharing, listen=listen)
    layout.redis_program = str(redis_server.find_for_standby())
    _check_ports(layout, invitation.links)
    if kind == "standby":
        _check_for_standby(invitation)
    _check_with_servers(invitation)
    try:
        _write_folder(home, folders, invitation)
    except BaseException:
        shutil.rmtree(folders.root, ignore_errors=True)
        raise
    return layout


def check_is_this_machine(host: str) -> None:
    advice = f"Run this on {host}. If this is {host}, correct its address, or add --behind-nat."
    try:
        named = {str(found[4][0]) for found in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        raise InputError(f"this invitation is for {host}, which has no address", advice) from None
    own = {one.address for card in psutil.net_if_addrs().values() for one in card}
    # Debian gives a machine's own name the address 127.0.1.1, which no interface lists.
    if not any(address in own or address.startswith("127.") for address in named):
        cause = f"this invitation is for {host} ({', '.join(sorted(named))}), not for this machine"
        raise InputError(cause, advice)


def _check_with_servers(invitation: Invitation) -> None:
    """Only the servers know whether the invitation still holds."""
    invited, port = invitation.standing, invitation.links.peer_port
    active, servers = (
        invited.record.active,
        {invited.record.active, *invited.record.servers} - {invited.me},
    )
    with tempfile.TemporaryDirectory() as scratch:
        _write_identity(folder := ServerFolder(Path(scratch)), invitation)
        for _ in range(_TRIES):
            if active in (answers := _answers_of(folder, servers)):
                break
    cause = verdicts.outdated(invitation.kind, invited, [one.record for one in answers.values()])
    if not cause and active not in answers:
        refusing = [host for host in servers - answers.keys() if peers.is_listening(host, port)]
        if not refusing:
            advice = "Start it, or open that port to this machine, and run this again."
            raise LullError(f"{active} does not answer on port {port}. {advice}")
        cause = (
            f"{min(refusing)} refuses this invitation's certificate, as after 'change-authority'"
        )
    if cause:
        raise InputError(cause, "Get a new one with 'lull server invite' on the active server.")


def _check_for_standby(invitation: Invitation) -> None:
    layout, active = invitation.layout, invitation.standing.record.active
    here = redis_server.version_of(layout.redis_program) or ()
    if here[:2] != invitation.redis_version[:2]:
        ours, theirs = (".".join(map(str, one[:2])) for one in (here, invitation.redis_version))
        cause = f"{layout.redis_program} is version {ours}, and {active} has {theirs}"
        raise LullError(f"{cause}. Each must read the other's data, so install {theirs} here.")
    if invitation.config is None and not Path(layout.config_file or "").is_file():
        cause = f"the pool's config file is {layout.config_file}, which this machine lacks"
        raise LullError(f"{cause}. Copy it and its folder 'groups' from {active}.")
    setup.check_ports(layout)


def _write_identity(folder: ServerFolder, invitation: Invitation) -> None:
    assert invitation.layout.sharing
    write_private(folder.authority, invitation.layout.sharing.authority.encode())
    write_private(folder.peer_certificate, invitation.peer_certificate)
    standing.write(folder, invitation.standing, invitation.links)


def _write_folder(home: UserFolder, folders: Folders, invitation: Invitation) -> None:
    layout, folder = invitation.layout, ServerFolder(folders.server)
    folders.root.mkdir(mode=0o700, parents=True)
    _write_identity(folder, invitation)
    if invitation.kind == "witness":
        layout.config_file = None
        home.stopped_marker(layout.name).parent.mkdir(mode=0o700, exist_ok=True)
        return layout.write(folders)
    write_private(folder.authority_key, invitation.authority_key)
    if invitation.config is not None:
        layout.config_file = str(folders.root / "pool.conf")
        write_private(Path(layout.config_file), invitation.config.encode())
    setup.complete(layout, running=())
    layout.folder_id = folders.id
    setup.write_files(home, layout, setup.read_settings(layout))
    return None


def _answers_of(folder: ServerFolder, hosts: Iterable[str]) -> dict[str, peers.Held]:
    """The answers of those other machines that give one."""
    own, found = standing.read(folder), {}
    for host in hosts:
        if host and host != own.me:
            with suppress(peers.PeerFailed):
                found[host] = peers.offer(folder, host, own.record)
    return found


def survey(pool: LocalPool) -> verdicts.Survey:
    own = standing.read(folder := ServerFolder(pool.folders.server))
    answers = _answers_of(folder, (own.record.active, own.record.standby, own.record.witness))
    records = [own.record, *(held.record for held in answers.values())]
    latest = max(records, key=lambda record: record.version)
    serves = {host: held.is_serving for host, held in answers.items()}
    if GUARD in processes.running(pool.folders):
        serves[own.me] = not pool.is_closed
    return verdicts.Survey(latest, {*serves}, serves.get(latest.active, False))


def check_others_are_stopped(folder: ServerFolder) -> None:
    record = standing.read(folder).record
    _check_are_stopped(folder, (record.active, record.standby, record.witness))


def _check_are_stopped(folder: ServerFolder, hosts: Iterable[str]) -> None:
    if running := _answers_of(folder, hosts):
        cause = f"the pool still runs on {' and '.join(running)}, and would be split in two"
        raise LullError(f"{cause}. Stop it there first, with {_STOP}.")


def _ask_witness(folder: ServerFolder, own: Standing, record: Record) -> Standing:
    """This server's standing after it has offered that record, if the witness answers."""
    if own.record.witness:
        with suppress(peers.PeerFailed):
            held = peers.offer(folder, own.record.witness, record)
            return standing.write(folder, own.after(held.record))
    return own


def go_alone(pool: LocalPool, is_forced: bool) -> None:
    """Makes a stopped server the pool's only one.

    The witness decides by its usual rule, so the other server cannot have gone on as well.
    """
    folders, folder = pool.folders, ServerFolder(pool.folders.server)
    if standing.is_witness(folder):
        raise LullError("this is the witness, which has none of the pool's data.")
    if processes.running(folders):
        raise LullError(f"pool '{pool.name}' is running here. Stop it first, with {_STOP}.")
    own, layout = standing.read(folder), PoolLayout.read(folders)
    own = _ask_witness(folder, own, own.record)
    _check_are_stopped(folder, own.record.servers)
    record = own.record
    if not (own.is_complete and (own.is_active or (own.is_standby and record.in_sync))):
        advice = f"Bring {record.active} back, or restore a backup."
        raise LullError(f"this server is behind, and lacks what was acknowledged. {advice}")
    settings = setup.read_settings(layout)
    with private_redis.started(layout, folders.redis) as redis:
        staging.append_staged(redis)
        high_water.checked_head(
            folder, redis
        )  # first, since a broken server must not bar the other
        claim = verdicts.claim(own)
        if claim and _ask_witness(folder, own, claim).record != claim and not is_forced:
            raise LullError(verdicts.unconfirmed(own))
        redis.call("DEL", keys.STANDBYS, keys.STANDBY_STATUS, keys.MEMBERS, keys.BARRIER)
    for file in (folder.standing, folder.peer_certificate, folders.active_marker):
        file.unlink(missing_ok=True)
    setup.write_files(pool.home, layout, settings)
