"""Opens, closes and repoints the Redis of a server that has a standby.

A closed Redis demands a client certificate, which only the pool's three machines have. So a client
of any release takes it for a server that is down, and can neither write there nor read what may be
out of date. Every Redis starts closed, and as a replica of itself, which nobody can copy.
"""

import hmac
import os
from contextlib import suppress

import msgspec

from lull.admin.pool.layout import SERVER, Folders, PoolLayout
from lull.admin.pool.private_redis import UnixConnection
from lull_events.model import keys
from lull_events.model.access import Principal
from lull_events.model.members import Members, digest_of
from lull_events.store import replication, staging
from lull_events.store.connection import PoolDown, RedisRefused
from lull_services.scheduler.io.acl_sync import AclSync
from lull_services.storage import high_water
from lull_services.storage.folder import ServerFolder
from lull_services.storage.standby import standing
from lull_services.storage.standby.rules import Record, Standing

SENTINEL_USER = "server:sentinel"
_REPLICA_USER = "server:replica"
# Sentinel may promote a Redis, but never make it copy another, which would erase what it holds.
_SENTINEL_RULES = (
    *("+ping", "+info", "+role", "+echo", "+multi", "+exec", "+client|setname", "+client|kill"),
    *("+subscribe", "+publish", "&__sentinel__:hello"),
    *("+slaveof|no", "+replicaof|no", "+failover|abort"),
)
_SOCKET = "guard.socket"
_PROMOTABLE = "100"
_CONFIRM_MS = 1000


def bound(listen: str) -> str:
    """Redis and Sentinel try only a name's first address, which may be one of IPv6."""
    return f"{listen} -::*" if listen == "0.0.0.0" else listen


def settings(layout: PoolLayout, folder: ServerFolder) -> str:
    """The lines that follow the usual ones in Redis's config file."""
    assert layout.sharing
    return f"""\
bind {bound(layout.sharing.listen)}
tls-auth-clients yes
tls-ca-cert-file ../server/{folder.authority.name}
tls-replication yes
unixsocket {_SOCKET}
unixsocketperm 600
replicaof {layout.sharing.own_address} {layout.redis_port}
replica-priority 0
replica-announce-ip {standing.read(folder).me}
masteruser {_REPLICA_USER}
repl-timeout 30
repl-backlog-size 16mb
repl-diskless-sync-delay 0
client-output-buffer-limit replica 1gb 0 0
"""


def connect(folders: Folders, layout: PoolLayout) -> UnixConnection:
    # A socket's path may have only 107 bytes, which the folder's own could exceed.
    path = f"/proc/self/fd/{os.open(folders.redis, os.O_RDONLY)}/{_SOCKET}"
    return UnixConnection(layout.token(SERVER), path, timeout_s=3)


class OwnRedis:
    """Each method may be repeated, and raises PoolDown while Redis is away or loading."""

    def __init__(self, folders: Folders, layout: PoolLayout) -> None:
        self._folders, self._layout = folders, layout
        self._server = ServerFolder(folders.server)
        self._redis = connect(folders, layout)
        self._prepared: object = None
        self._erased: bytes | None = b""
        self.is_open = self.is_promoted = False
        self._info: dict[str, str] = {}

    def look(self, record: Record) -> None:
        """Reads Redis's state, and gives it the logins and the certificate for that record."""
        self.is_open = self.is_promoted = False
        with suppress(PoolDown):  # Sentinel ends every connection when it promotes
            self._redis.call("PING")
        self._redis.call("PING")  # which fails while Redis is loading, unlike INFO
        self._info = self._redis.info("server") | self._redis.info("replication")
        is_master = self._info["role"] == "master"
        self.is_open = is_master and self._setting("tls-auth-clients") == "no"
        self.is_promoted = is_master and self._setting("replica-priority") == _PROMOTABLE
        tls = (self._server.certificate.read_bytes(), self._server.authority.read_bytes())
        wanted = (self._info["run_id"], record.standby, tls)
        if wanted != self._prepared:
            self._prepare(record)
            self._prepared = wanted

    def _setting(self, name: str) -> str:
        return str(self._redis.call("CONFIG", "GET", name)[1].decode())

    def _prepare(self, record: Record) -> None:
        links = standing.links(self._server)
        # It depends on the standby's name, so that one which was replaced cannot confirm a write.
        secret = hmac.new(links.replica_secret.encode(), record.standby.encode(), "sha256")
        password = secret.hexdigest()
        for user, known_by, rules in (
            (SENTINEL_USER, links.sentinel_secret, _SENTINEL_RULES),
            (_REPLICA_USER, password, ("+psync", "+replconf", "+ping")),
        ):
            self._redis.call(
                "ACL", "SETUSER", user, "reset", "on", f"#{digest_of(known_by)}", *rules
            )
        certificate = str(self._server.certificate)
        self._redis.call("CONFIG", "SET", "masterauth", password, "tls-cert-file", certificate)

    def drop_clients(self) -> None:
        """Makes all clients connect again. So they read the certificate, or find Redis closed."""
        kinds = ("normal", "pubsub", "replica")
        self._redis.pipeline([("CLIENT", "KILL", "TYPE", kind) for kind in kinds])

    def has_whole_log(self) -> bool:
        return high_water.reached(self._server)[0] <= staging.head_with_staged(self._redis)

    def open(self, own: Standing) -> None:
        redis = self._redis
        redis.pipeline([("CONFIG", "SET", "replica-priority", 0), ("REPLICAOF", "NO", "ONE")])
        self.require_standby(own.waits)
        replication.put(redis, keys.WEB_URL, self._layout.web_url)
        if not redis.call("WAITAOF", 1, 0, _CONFIRM_MS, block_s=1)[0]:
            raise PoolDown("Redis is still writing its copy of the pool to disk.")
        if members := redis.call("GET", keys.MEMBERS):
            self._admit(msgspec.json.decode(members, type=Members))
        redis.call("CONFIG", "SET", "tls-auth-clients", "no")
        self.is_open = True

    def _admit(self, members: Members) -> None:
        """Sets the ACLs before any client comes, so that no token is wrongly taken or refused."""
        named = (self._server.settings().founders or {}).items()
        founders = {who: digest for name, digest in named if (who := Principal.parse(name))}
        users = (Principal.parse(name.decode()) for name in self._redis.call("ACL", "USERS"))
        AclSync(self._redis, founders, has_standby=True).start(members, [*filter(None, users)])

    def require_standby(self, is_required: bool) -> None:
        if self._redis.call("GET", keys.STANDBYS) != b"%d" % is_required:
            replication.put(self._redis, keys.STANDBYS, int(is_required))

    def standby_confirms(self, status: replication.Status) -> bool:
        """Publishes the status. True if the standby then has it, and so every earlier write."""
        replication.put(self._redis, keys.STANDBY_STATUS, msgspec.json.encode(status))
        return bool(self._redis.call("WAITAOF", 0, 1, _CONFIRM_MS, block_s=1)[1])

    def close(self) -> None:
        if self._setting("tls-auth-clients") == "no":
            self._redis.call("CONFIG", "SET", "tls-auth-clients", "yes")
            self.drop_clients()
        self.is_open = False

    def follow(self, active: str) -> None:
        self.close()
        if self._info.get("master_host") != active:
            self._redis.call("REPLICAOF", active, self._layout.redis_port)
            self._redis.call("CONFIG", "SET", "replica-priority", _PROMOTABLE)
        elif self._info["master_link_status"] == "up":
            self._erase()

    def _erase(self) -> None:
        """Erases deleted environments here whenever the active server has erased them."""
        (self._folders.redis / "dump.rdb").unlink(missing_ok=True)  # left by a full copy
        if (erased := self._redis.call("HGET", keys.ERASURE, "erased")) != self._erased:
            with suppress(RedisRefused):  # a rewrite is under way, so it is asked for again
                self._redis.call("BGREWRITEAOF")
                self._erased = erased
