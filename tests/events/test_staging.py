"""Commits in a pool with a standby, against a real Redis and its replica."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from lull_events.model import facts, keys
from lull_events.model.access import Principal
from lull_events.store import log, replication, staging
from lull_events.store.commit import Appended, Batch
from lull_events.store.connection import PoolDown
from lull_events.store.feed import Answer
from tests.isolation import free_port
from tests.programs import from_conda_forge
from tests.real_redis import RealRedis
from tests.waiting import wait_until

ADA = Principal("user", "ada")
BATCH = Batch(
    0,
    [Appended(facts.Logged(1, 0, facts.MachineBusy("desk1")))],
    [(ADA, Answer("key", True, 1))],
)


class Pair:
    def __init__(self, stack, folder):
        self.active, _ = self._start(stack, folder / "active")
        copying = ("--replicaof", "127.0.0.1", str(self.active.port))
        self.standby, self.standbys_process = self._start(stack, folder / "standby", *copying)
        self.active.raw.set(keys.STANDBYS, 1)
        self.store = staging.StagingStore(self.active.token("server:lull"))
        stack.callback(self.store.close)
        self.store.connection.call("INCR", keys.BARRIER)
        wait_until(lambda: self.store.connection.call("WAITAOF", 0, 1, 100)[1])

    def _start(self, stack, folder, *words):
        folder.mkdir()
        server = RealRedis("127.0.0.1", free_port())
        stack.callback(server.raw.close)
        program = from_conda_forge("redis-server") / "bin" / "redis-server"
        usual = (
            "--appendonly yes --appendfsync always --repl-diskless-sync-delay 0 --bind 127.0.0.1"
        )
        command = [program, *usual.split(), "--port", str(server.port), *words]
        process = stack.enter_context(
            subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        )
        stack.callback(process.kill)
        wait_until(server.is_up)
        return server, process

    def shown(self, server):
        return [server.raw.exists(key) for key in (keys.LOG, ADA.feed, keys.orders("desk1"))]

    def commit(self):
        self.store.commit(BATCH, [], [("desk1", "an order")])


@pytest.fixture
def pair(tmp_path):
    with ExitStack() as stack:
        yield Pair(stack, tmp_path)


@pytest.mark.parametrize("is_recorded_as_behind", [False, True])
def test_no_fact_answer_or_order_shows_before_the_standby_has_it(pair, is_recorded_as_behind):
    pair.standbys_process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        committing = threads.submit(pair.commit)
        wait_until(lambda: pair.active.raw.info()["blocked_clients"])
        assert pair.shown(pair.active) == [0, 0, 0]
        if is_recorded_as_behind:
            pair.active.raw.set(keys.STANDBYS, 0)
        else:
            pair.standbys_process.send_signal(signal.SIGCONT)
        committing.result()
    assert pair.shown(pair.active) == [1, 1, 1]
    assert not pair.active.raw.exists(keys.STAGED)


def test_a_server_that_was_replaced_commits_nothing(pair, monkeypatch):
    monkeypatch.setattr(replication, "_PATIENCE_S", 0.3)
    pair.standby.raw.execute_command("REPLICAOF", "NO", "ONE")
    with pytest.raises(PoolDown, match="neither its standby nor its witness"):
        pair.commit()
    with pytest.raises(PoolDown):
        pair.store.finish_last_batch()
    assert pair.shown(pair.active) == [0, 0, 0]


def test_the_standby_appends_once_what_was_only_staged(pair, monkeypatch):
    def die(connection):
        wait_until(lambda: pair.standby.raw.exists(keys.STAGED))
        raise PoolDown("the server has died.")

    with monkeypatch.context() as patch, pytest.raises(PoolDown):
        patch.setattr(replication, "wait_for_standby", die)
        pair.commit()
    pair.standby.raw.execute_command("REPLICAOF", "NO", "ONE")
    pair.standby.raw.set(keys.STANDBYS, 0)
    store = staging.StagingStore(pair.standby.token("server:lull"))
    assert (log.head(store.connection), staging.head_with_staged(store.connection)) == (0, 1)
    store.finish_last_batch(), store.finish_last_batch()
    assert log.head(store.connection) == pair.standby.raw.xlen(ADA.feed) == 1
