"""The guard of a server or a witness: python -m lull.admin.failover.guard FOLDER

Twice a second it compares records with the other machines, and gives this one the role that the
rules say. The keeper runs the pool's services only while the guard marks the folder as active.
"""

import logging
import math
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Thread
from typing import NoReturn

from msgspec.structs import replace

from lull.admin.failover.mirror import Mirror
from lull.admin.failover.own_redis import OwnRedis
from lull.admin.failover.peer_service import PeerService
from lull.admin.failover.sentinel import Sentinel
from lull.admin.pool import processes
from lull.admin.pool.layout import ONLY_WHILE_ACTIVE, Folders, PoolLayout
from lull.admin.server import certificates
from lull_events.store import replication
from lull_formats.errors import LullError
from lull_services.storage.error_log import ErrorLog
from lull_services.storage.folder import ServerFolder
from lull_services.storage.standby import copies, peers, rules, standing
from lull_services.storage.standby.rules import Record, Seen, Standing

_TURN_S = 0.5

logger = logging.getLogger(__name__)


class Guard:
    def __init__(self, folders: Folders, layout: PoolLayout, service: PeerService) -> None:
        self._folders, self._layout, self._service = folders, layout, service
        self._folder = ServerFolder(folders.server)
        self._redis = OwnRedis(folders, layout)
        self._sentinel = Sentinel(folders, layout)
        self._mirror = Mirror(self._folder)
        self._calls = ThreadPoolExecutor(2)
        self._errors = ErrorLog("the guard is waiting")
        self._said = ""
        self._servers: set[str] = set()
        # Moments on the monotonic clock.
        self._confirmed_s = -math.inf  # another machine held this one's record
        self._standby_heard_s = self._standby_missed_s = time.monotonic()
        self._waits_since_s = math.inf
        Thread(target=self._mirror.run_forever, daemon=True).start()

    def turn(self) -> None:
        with standing.locked(self._folder) as own:
            own, answers = self._compare_records(own)
            try:
                self._look_at_redis(own)
                seen = self._observe(own, answers)
                own = self._decide(own, seen)
                self._take_role(own, seen)
                self._errors.clear()
            except LullError as error:
                self._errors.warn(error)
                self._miss_standby(is_its_fault=False)
                if not (own := standing.read(self._folder)).is_active:
                    self._stop_services()
            self._sentinel.follow(own)

    def _offer(self, host: str, record: Record) -> peers.Held | None:
        try:
            return peers.offer(self._folder, host, record)
        except peers.PeerFailed:
            return None

    def _adopt(self, own: Standing, heard: Record) -> Standing:
        if (later := own.after(heard)) != own:
            standing.write(self._folder, later)
            logger.info("%s", heard)
        return later

    def _compare_records(self, own: Standing) -> tuple[Standing, dict[str, peers.Held]]:
        """The standby calls only the witness, so a dead server does not slow it down."""
        record = own.record
        hosts = [host for host in (record.witness, record.standby * own.is_active) if host]
        replies = self._calls.map(lambda host: self._offer(host, record), hosts)
        answers = {host: held for host, held in zip(hosts, replies, strict=True) if held}
        for held in answers.values():
            own = self._adopt(own, held.record)
        if any(held.record == own.record for held in answers.values()):
            self._confirmed_s = time.monotonic()
        return own, answers

    def _look_at_redis(self, own: Standing) -> None:
        assert self._layout.sharing
        servers = {own.record.active, own.record.standby}
        is_renewed = servers != self._servers and certificates.renew(
            self._folder, self._layout.sharing.all_names
        )
        self._redis.look(own.record)
        if is_renewed or self._servers not in (servers, set()):
            self._redis.drop_clients()
            self._miss_standby(is_its_fault=False)
        self._servers = servers

    def _observe(self, own: Standing, answers: dict[str, peers.Held]) -> Seen:
        record, redis = own.record, self._redis
        witness = answers.get(record.witness)
        witness_answers = bool(witness and witness.record == record)
        is_serving, is_heard = own.is_active and redis.is_open, False
        if is_serving:
            hosts = (record.active, record.standby, record.witness)
            status = replication.Status(*hosts, record.in_sync, witness_answers)
            held = answers.get(record.standby)
            self._mirror.is_wanted = bool(held and held.takes_files)
            is_heard = redis.standby_confirms(status) and self._takes_files(own, held)
        if is_heard:
            self._standby_heard_s = time.monotonic()
        else:
            self._miss_standby(is_its_fault=is_serving)
        if is_heard and not record.in_sync:
            self._mirror.hurry()
        return Seen(
            has_whole_log=is_serving or redis.has_whole_log(),
            is_promoted=redis.is_promoted or self._sentinel.has_chosen(own),
            witness_answers=witness_answers,
            isolated_s=time.monotonic() - self._confirmed_s,
            standby_silent_s=0 if is_heard else time.monotonic() - self._standby_heard_s,
            standby_is_near=self._mirror.began_s > self._standby_missed_s,
            standby_has_all=self._mirror.began_s > self._waits_since_s,
        )

    def _takes_files(self, own: Standing, held: peers.Held | None) -> bool:
        if not own.waits:
            copies.failure_marker(self._folder).unlink(missing_ok=True)
        has_failed = copies.failure_marker(self._folder).exists()
        # A standby that was set up anew must catch up, whatever the record says.
        is_usable = held and held.takes_files and (held.is_complete or not own.waits)
        return bool(is_usable) and not has_failed

    def _miss_standby(self, is_its_fault: bool) -> None:
        self._standby_missed_s = time.monotonic()
        if not is_its_fault:
            self._standby_heard_s = self._standby_missed_s

    def _decide(self, own: Standing, seen: Seen) -> Standing:
        if rules.begins_to_wait(own, seen):
            self._waits_since_s = math.inf
            return standing.write(self._folder, replace(own, waits=True))
        proposed = rules.proposal(own, seen)
        if proposed and (held := self._offer(own.record.witness, proposed)):
            return self._adopt(own, held.record)
        return own

    def _take_role(self, own: Standing, seen: Seen) -> None:
        role = rules.role(own, seen)
        if (said := _in_words(own, seen)) != self._said:
            logger.info("%s", said)
            self._said = said
        if role == "serve":
            return self._serve(own)
        self._redis.close()
        self._stop_services()
        if role == "follow":
            self._folder.clock.unlink(missing_ok=True)  # the log now follows another's clock
            self._redis.follow(own.record.active)
            self._service.takes_files.set()
        return None

    def _serve(self, own: Standing) -> None:
        self._service.takes_files.clear()
        if not self._redis.is_open:
            self._redis.open(own)
        self._redis.require_standby(own.waits)
        self._waits_since_s = min(self._waits_since_s, time.monotonic()) if own.waits else math.inf
        self._folders.active_marker.touch()

    def _stop_services(self) -> None:
        self._mirror.is_wanted, self._waits_since_s = False, math.inf
        if self._folders.active_marker.exists():
            self._folders.active_marker.unlink(missing_ok=True)
            running = processes.running(self._folders)
            processes.end([running[one] for one in ONLY_WHILE_ACTIVE if one in running], grace_s=0)


def _in_words(own: Standing, seen: Seen) -> str:
    record = own.record
    if rules.role(own, seen) == "serve":
        return "active, with a standby in sync" if record.in_sync else "active, and alone"
    if own.is_standby:
        return f"the standby of {record.active}, {'in sync' if record.in_sync else 'and behind'}"
    if not own.is_active:
        return "closed, since this machine has been replaced"
    if not (own.is_complete and seen.has_whole_log):
        return "closed, since this server has lost some of the log. See docs/failover.md"
    return "closed until the standby or the witness answers"


def guard_forever(folders: Folders) -> NoReturn:
    layout, folder = PoolLayout.read(folders), ServerFolder(folders.server)
    assert layout.sharing
    service = PeerService(folder, layout.sharing.listen)
    Thread(target=service.serve_forever, daemon=True).start()
    if standing.is_witness(folder):
        sentinel = Sentinel(folders, layout)
        while True:
            sentinel.follow(standing.read(folder))
            time.sleep(_TURN_S)
    guard = Guard(folders, layout, service)
    while True:
        guard.turn()
        time.sleep(_TURN_S)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        guard_forever(Folders(Path(sys.argv[1])))
    except (LullError, OSError) as error:
        sys.exit(str(error))
