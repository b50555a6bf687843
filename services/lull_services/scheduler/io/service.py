"""The scheduler's loop: read the inboxes, decide, commit."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from threading import Thread

from lull_events.model import keys, requests
from lull_events.model.access import Principal
from lull_events.model.facts import AboutMembers, ClockSet, ServerRebooted
from lull_events.model.orders import Order, QueueAhead, StartJob
from lull_events.store import log
from lull_events.store.commit import ENTRIES_PER_INBOX, Batch, Fenced, InboxEntry, Store
from lull_events.store.connection import NotAllowed, PoolDown, RedisRefused, count_fitting
from lull_events.store.feed import Answer
from lull_events.store.staging import StagingStore
from lull_formats.config import PoolSettings
from lull_formats.config.upkeep import DAY_S
from lull_formats.errors import InputError
from lull_services.scheduler.core import Scheduler
from lull_services.scheduler.io import flood_guard, turns
from lull_services.scheduler.io.acl_sync import AclSync
from lull_services.scheduler.io.celery_messages import CeleryMessages
from lull_services.scheduler.io.claims import Claims
from lull_services.scheduler.io.clock_watch import ClockWatch
from lull_services.scheduler.io.server_stats import ServerStatsWriter
from lull_services.scheduler.io.unix_groups import unix_groups
from lull_services.scheduler.part import Now, TimeIsUp
from lull_services.state.apply import apply
from lull_services.storage import high_water
from lull_services.storage.error_log import ErrorLog
from lull_services.storage.folder import ServerFolder
from lull_services.storage.snapshots import Snapshots

TICK_S = 1.0
SWEEP_S = 30.0  # notifications can be lost, so all inboxes are read now and then
MATCHING_S = 0.1  # after this the inboxes are read again, however slow a user's expressions are
EXPLAINING_S = 0.5  # for all the questions of a batch together, and again for its submissions
FACTS_PER_SNAPSHOT = 20_000
RECORDS_SAVED_IN_TURN = 2000  # a larger snapshot is written by a thread
REQUEST_BYTES_PER_BATCH = 4 * 2**20
ORDER_BYTES_PER_BATCH = 8 * 2**20

_OUTAGES = (PoolDown, NotAllowed, RedisRefused, Fenced)  # no request is to blame for these

logger = logging.getLogger(__name__)


def _now() -> Now:
    return Now(time.time_ns() // 10**6, time.monotonic_ns() // 10**6)


def serve(folder: ServerFolder, show_alive: Callable[[], None]) -> None:
    token, settings, snapshots = folder.token(), folder.settings(), Snapshots.of(folder)
    messages, recorder = CeleryMessages(), high_water.Recorder(folder)
    errors = ErrorLog("the scheduler is waiting")
    if settings.founders is not None:
        Thread(target=flood_guard.watch_forever, args=(token,), daemon=True).start()
    while True:
        store = StagingStore(token) if folder.standing.exists() else Store(token)
        try:
            store.finish_last_batch()
            high_water.checked_head(folder, store.connection)
            loop = Loop(store, settings, snapshots, messages, show_alive, recorder)
            errors.clear()
            while True:
                loop.turn()
        except _OUTAGES as outage:
            errors.warn(outage)
            store.close()
            show_alive()
            time.sleep(0.1)


class Loop:
    def __init__(
        self,
        store: Store,
        settings: PoolSettings,
        snapshots: Snapshots,
        messages: CeleryMessages,
        show_alive: Callable[[], None],
        recorder: high_water.Recorder | None = None,
    ) -> None:
        self._store = store
        self._snapshots = snapshots
        self._messages = messages
        self._show_alive = show_alive
        self._settings = settings
        self._recorder = recorder
        self._claims = Claims(store.connection)
        self._unread = turns.Unread()
        self._saving: Thread | None = None
        self._parsing = turns.Parsing()
        self._suspects = 0  # entries to be taken one at a time, since one of them broke a batch
        self._stats = ServerStatsWriter(store.connection)
        self._clock_file = ServerFolder(snapshots.archive.folder.parent).clock
        store.listen()
        self._recover()

    def _recover(self) -> None:
        connection = self._store.connection
        archive = self._snapshots.archive
        if log.head(connection) < archive.end():
            raise log.LogDamaged(
                f"Redis has lost the log, of which {archive.folder} holds the beginning. "
                "Run 'lull restore', or delete the pool's folder to begin anew."
            )
        state = self._snapshots.load(connection)
        self._snapshot_position, self._snapshot_s = state.position, self._snapshots.newest_s()
        for page in archive.pages(connection, state.position):
            for logged in page:
                apply(state, logged)
            self._show_alive()
        logger.info("at fact %d, from the snapshot at %d", state.position, self._snapshot_position)
        if self._recorder:
            self._recorder.note_members(state.members)
            self._recorder.note_committed(state)
        last = connection.read_stream(keys.LOG, max(state.position - 1, 0), 1)
        last_ms = sum(one.at_ms for one in log.decode_page(last, state.position - 1))
        self._clock = ClockWatch(self._clock_file, state.position, last_ms)
        self.scheduler = Scheduler(
            state, self._store.environments(), self._settings, _now(), unix_groups
        )
        self._acl_sync = None
        if (founders := self._settings.founders) is not None:
            known = {who: sha for name, sha in founders.items() if (who := Principal.parse(name))}
            self._acl_sync = AclSync(connection, known, isinstance(self._store, StagingStore))
            self._acl_sync.start(state.members, self._store.principals())
        self._more_to_match = self._is_for_people = False
        self._tick_at = self._sweep_at = time.monotonic()

    def turn(self) -> None:
        entries = self._next_entries()
        position = self.scheduler.state.position
        try:
            self._decide_and_commit(entries)
        except _OUTAGES:
            raise
        except Exception:
            if not entries:
                raise
            # Left in its inbox, the entry would stop every later scheduler in the same way.
            logger.exception("a batch of %d entries failed", len(entries))
            self._isolate_failure(entries, position)
            self._recover()
        if self._needs_snapshot():
            self._save_snapshot()

    def _needs_snapshot(self) -> bool:
        """Retention needs one a day, since facts leave Redis only behind a snapshot."""
        new = self.scheduler.state.position - self._snapshot_position
        is_daily = new > 0 and bool(self._settings.upkeep.retention_days)
        return new >= FACTS_PER_SNAPSHOT or (
            is_daily and abs(time.time() - self._snapshot_s) > DAY_S
        )

    def _next_entries(self) -> list[InboxEntry]:
        has_work = self._unread.next_besides(self._parsing.senders) or self._more_to_match
        wait_s = 0 if has_work else max(self._tick_at - time.monotonic(), 0)
        wait_s = min(wait_s, turns.POLL_S) if self._unread.people else wait_s
        self._unread.add(self._store.wait_for_senders(wait_s))
        if time.monotonic() >= self._sweep_at:
            self._unread.add(self._store.principals())
            self._sweep_at = time.monotonic() + SWEEP_S
            if self._acl_sync:
                self._acl_sync.delete_expired()
        senders = self._next_senders()
        found = self._store.read_inboxes(senders)
        entries = self._parsing.ready(found)
        sizes = (len(entry.fields[1]) for entry in entries)
        taken = 1 if self._suspects else count_fitting(sizes, REQUEST_BYTES_PER_BATCH)
        self._suspects = max(self._suspects - 1, 0)
        read = Counter(entry.sender for entry in found)
        self._unread.remove(senders)
        self._unread.add(sender for sender in read if read[sender] == ENTRIES_PER_INBOX)
        self._unread.add(read - Counter(entry.sender for entry in entries[:taken]))
        return entries[:taken]

    def _next_senders(self) -> list[Principal]:
        """On a busy pool, people get a short turn of their own. The next is for everybody again."""
        people = self._unread.people_besides(self._parsing.senders)
        is_busy = self._more_to_match or self._unread.has_backlog
        self._is_for_people = bool(people) and is_busy and not self._is_for_people
        return people if self._is_for_people else self._unread.next_besides(self._parsing.senders)

    def _budget(self, most_s: float, delays_an_answer: bool) -> TimeIsUp:
        def a_user_waits() -> bool:
            self._unread.add(self._store.wait_for_senders(0))
            return delays_an_answer or bool(self._unread.people.keys() - self._parsing.senders)

        return turns.budget(most_s, a_user_waits)

    def _decide_and_commit(self, entries: list[InboxEntry]) -> None:
        now = _now()
        match self._clock.look(now, self.scheduler.state.position):
            case ClockSet(by_ms):
                self.scheduler.clock_was_set(by_ms, now)
            case ServerRebooted(gap_ms):
                self.scheduler.machine_has_rebooted(gap_ms, now)
        # Those in this batch wait for its commit. One who is alone may wait for an explanation.
        people = len({entry.sender for entry in entries if entry.sender.role != "desktop"})
        self._handle(entries, now, self._budget(EXPLAINING_S, people > 1))
        if time.monotonic() >= self._tick_at and not self._is_for_people:
            self.scheduler.tick(now)
            self._tick_at = time.monotonic() + TICK_S
            self._show_alive()
        if self._is_for_people:
            self.scheduler.skip_matching(now)
            self._more_to_match = True
        else:
            self._more_to_match = self.scheduler.match(now, self._budget(MATCHING_S, people > 0))
        self.scheduler.warn_submitters(now, self._budget(EXPLAINING_S, people > 1))
        batch, orders = self.scheduler.take_output()
        about_members = any(isinstance(one.logged.fact, AboutMembers) for one in batch.facts)
        if self._acl_sync and about_members:
            self._acl_sync.update(self.scheduler.state.members)
        if self._recorder and about_members:
            self._recorder.note_members(self.scheduler.state.members)
        if entries or batch.facts or batch.answers or batch.home_messages or orders:
            self._store.commit(batch, entries, list(self._fitting_messages(orders)))
        if self._recorder:
            self._recorder.note_committed(self.scheduler.state)
        self._stats.note_committed(entries)

    def _fitting_messages(self, orders: list[tuple[str, Order]]) -> Iterator[tuple[str, str]]:
        """The messages that fit into one commit. The others count as lost, and are sent again."""
        size = 0
        for desktop, order in orders:
            if size < ORDER_BYTES_PER_BATCH or not isinstance(order, StartJob | QueueAhead):
                message = self._messages.of(desktop, order)
                size += len(message)
                yield desktop, message

    def _isolate_failure(self, entries: list[InboxEntry], position: int) -> None:
        """Retries a failed batch's entries one by one, and refuses an entry that fails alone."""
        if len(entries) > 1:
            self._suspects = len(entries)
            return
        message = (
            "the scheduler could not carry this out. Try it in smaller parts, or tell the admin."
        )
        refusal = Answer(requests.key_in(entries[0].fields[1]), False, position, "invalid", message)
        self._store.commit(Batch(position, answers=[(entries[0].sender, refusal)]), entries, [])

    def _handle(self, entries: list[InboxEntry], now: Now, time_is_up: TimeIsUp) -> None:
        decoded = [(entry.sender, self._decode(entry)) for entry in entries]
        valid = [(sender, request) for sender, request in decoded if request]
        answered = self._store.answers_given([(who, sent.key) for who, sent in valid if sent.key])
        for sender, request in valid:
            self._claims.check(self.scheduler.state, sender, request)
            if request.key is None:
                self.scheduler.handle(sender, request, now, time_is_up)
                continue
            question = (sender, request.key)
            if question not in answered:
                answered[question] = self.scheduler.handle(sender, request, now, time_is_up)
            self.scheduler.answer(sender, answered[question])

    def _decode(self, entry: InboxEntry) -> requests.Request | None:
        version, payload, *extra = entry.fields
        try:
            if version != requests.VERSION or extra:
                advice = f"An entry has one field, '{requests.VERSION.decode()}', holding JSON."
                raise InputError("the entry is not in a protocol that this pool knows", advice)
            return requests.decode(payload)
        except InputError as error:
            logger.warning("refused an entry from %s: %s", entry.sender, error.cause)
            position = self.scheduler.state.position
            refusal = Answer(requests.key_in(payload), False, position, "invalid", str(error))
            self.scheduler.answer(entry.sender, refusal)
            return None

    def _save_snapshot(self) -> None:
        if self._saving and self._saving.is_alive():
            return
        state = self.scheduler.state
        self._snapshot_position, self._snapshot_s = state.position, time.time()
        if len(state.jobs) + len(state.machines) + len(state.clusters) < RECORDS_SAVED_IN_TURN:
            _try_to_save(partial(self._snapshots.save, state, self._store.connection))
        else:
            save = self._snapshots.prepare(state, self._store.connection)
            self._saving = Thread(target=_try_to_save, args=(save,), daemon=True)
            self._saving.start()


def _try_to_save(save: Callable[[], None]) -> None:
    try:
        save()
    except OSError as error:
        logger.warning("cannot save a snapshot, so a restart will be slower: %s", error)
