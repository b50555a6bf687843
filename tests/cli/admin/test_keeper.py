"""When the keeper takes its scheduler for hung, and how a pool in the foreground ends."""

import signal
from types import SimpleNamespace

from lull.admin.pool import keeper
from lull.admin.pool.layout import SCHEDULER, Folders
from lull.commands.pool import run_pool
from lull_services.storage.folder import ServerFolder


def test_a_scheduler_may_be_slow_to_start_but_not_for_ever(tmp_path, monkeypatch):
    folders, now = Folders(tmp_path), [0.0]
    (sign := ServerFolder(folders.server).lock_file("scheduler")).parent.mkdir(parents=True)
    sign.touch()  # from before the machine was booted
    monkeypatch.setattr(keeper, "time", SimpleNamespace(monotonic=lambda: now[0]))
    kept = keeper.Keeper(folders)
    kept._ensure_running(SCHEDULER, ["sleep", "60"])
    child = kept._children[SCHEDULER][0]
    for now[0] in (1, 60):
        kept._check_scheduler()
    child.terminate()
    assert child.wait() == -signal.SIGTERM

    kept._ensure_running(SCHEDULER, ["sleep", "60"])
    now[0] += 110
    kept._check_scheduler()
    assert kept._children[SCHEDULER][0].wait(30) == -signal.SIGKILL


def test_a_signal_does_not_cut_short_what_holds_the_pools_lock(monkeypatch):
    handlers, steps = {}, []
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)

    def keep_alive():
        handlers[signal.SIGTERM](signal.SIGTERM, None)
        steps.append("released")
        return True

    info = SimpleNamespace(pids={})
    pool = SimpleNamespace(name="lull", is_closed=False, info=lambda: info, keep_alive=keep_alive)
    pool.folders = SimpleNamespace(is_replicated=False)
    pool.down = lambda: steps.append("down")
    run_pool(pool, False, lambda: None)
    assert steps == ["released", "down"]
