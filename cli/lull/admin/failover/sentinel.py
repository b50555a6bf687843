"""Runs Redis Sentinel on this machine while the record lets the standby take over.

Each record has a group of Sentinels of its own, which know each other from the start. So no
Sentinel's memory of an earlier takeover can contradict the witness, or delay the next one.
"""

import hashlib
import subprocess
from contextlib import suppress

from lull.admin.failover.own_redis import SENTINEL_USER, bound
from lull.admin.pool import processes
from lull.admin.pool.layout import Folders, PoolLayout, Service
from lull_events.host.files import write_private
from lull_services.storage.folder import ServerFolder
from lull_services.storage.standby import peers, standing
from lull_services.storage.standby.rules import Record, Standing

SENTINEL = Service("sentinel", "sentinel")
_DOWN_AFTER_MS = 5000
_ELECTION_MS = 3000  # a split vote is repeated after twice this time


def _id_of(host: str) -> str:
    return hashlib.sha256(host.encode()).hexdigest()[:40]


def _group(record: Record) -> str:
    return f"lull-{record.version}"


def _settings(layout: PoolLayout, folder: ServerFolder, own: Standing) -> str:
    assert layout.sharing
    record, group, links = own.record, _group(own.record), standing.links(folder)
    others = sorted({record.active, record.standby, record.witness} - {own.me})
    known = "".join(
        f"sentinel known-sentinel {group} {host} {links.sentinel_port} {_id_of(host)}\n"
        for host in others
    )
    # CONFIG is renamed since Redis's config file must not change: it has to start closed.
    return f"""\
bind {bound(layout.sharing.listen)}
port 0
tls-port {links.sentinel_port}
tls-cert-file server/{folder.peer_certificate.name}
tls-key-file server/{folder.peer_certificate.name}
tls-ca-cert-file server/{folder.authority.name}
tls-replication yes
protected-mode no
set-proc-title no
sentinel resolve-hostnames yes
sentinel announce-hostnames yes
sentinel announce-ip {own.me}
sentinel myid {_id_of(own.me)}
sentinel monitor {group} {record.active} {layout.redis_port} 2
sentinel auth-user {group} {SENTINEL_USER}
sentinel auth-pass {group} {links.sentinel_secret}
sentinel down-after-milliseconds {group} {_DOWN_AFTER_MS}
sentinel failover-timeout {group} {_ELECTION_MS}
sentinel rename-command {group} CONFIG ECHO
sentinel known-replica {group} {record.standby} {layout.redis_port}
{known}"""


class Sentinel:
    def __init__(self, folders: Folders, layout: PoolLayout) -> None:
        self._folders, self._layout = folders, layout
        self._file = folders.server / "sentinel.conf"
        self._child: subprocess.Popen[bytes] | None = None
        self._started_with: tuple[Record, bytes] | None = None
        if left := processes.running(folders).get(SENTINEL):  # by an earlier guard
            processes.end([left], grace_s=0)

    def follow(self, own: Standing) -> None:
        record = own.record
        wanted = (record, peers.keys_of(ServerFolder(self._folders.server)))
        if self._child and (wanted != self._started_with or self._child.poll() is not None):
            self._child.kill()
            self._child.wait()
            self._child = None
        is_wanted = record.in_sync and own.me in (record.active, record.standby, record.witness)
        if is_wanted and not self._child:
            text = _settings(self._layout, ServerFolder(self._folders.server), own)
            write_private(self._file, text.encode())
            command = [self._layout.redis_program, str(self._file), "--sentinel"]
            self._child = processes.start(self._folders, SENTINEL, command)
            self._started_with = wanted

    def has_chosen(self, own: Standing) -> bool:
        """Whether the Sentinels have made this machine their master. They note it in the file."""
        with suppress(FileNotFoundError):
            return f"sentinel monitor {_group(own.record)} {own.me} " in self._file.read_text()
        return False
