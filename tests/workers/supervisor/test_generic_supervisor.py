"""macOS's supervisor. It uses nothing but signals and psutil, so it runs on Linux too."""

import os
import pwd
import signal
import subprocess
from types import SimpleNamespace

import psutil
import pytest

from lull_events.model import requests
from lull_workers.base.protocol import CANNOT_EXECUTE, Stop
from lull_workers.supervisor import journal
from lull_workers.system.generic import job_marker
from lull_workers.system.generic.starter import Starter, supervisors_in
from lull_workers.system.posix.program import Job
from tests.waiting import wait_until
from tests.workers.supervised import Supervised

# One write for each process. Unbuffered, print makes two, and the numbers may run together.
FAMILY = "if not os.fork(): os.setsid()\nos.write(1, b'%d ' % os.getpid())\ntime.sleep(600)"


@pytest.fixture
def desktop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(journal, "job_marker", job_marker)
    supervised = Supervised(tmp_path, None, Starter)
    yield supervised
    supervised.end_all()


def family(desktop):
    key = desktop.python(FAMILY)
    return key, [psutil.Process(int(pid)) for pid in desktop.printed(key, 2)]


def are_gone(processes):
    try:
        return all(not one.is_running() or one.status() == "zombie" for one in processes)
    except psutil.NoSuchProcess:
        return False


def test_a_tree_is_frozen_thawed_and_ended_as_a_whole(desktop):
    key, processes = family(desktop)
    assert [one.nice() for one in processes] == [19, 19]
    desktop.instruct(key, pause=True)
    desktop.until(lambda: {one.status() for one in processes} == {"stopped"})
    desktop.instruct(key)
    desktop.until(lambda: {one.status() for one in processes} == {"sleeping"})
    desktop.supervisors.instruct(key, Stop("enough", grace_ms=60_000))
    assert desktop.end(key).outcome == requests.Stopped("enough")
    desktop.until(lambda: are_gone(processes))


def test_the_job_of_a_dead_supervisor_is_killed(desktop):
    key, processes = family(desktop)
    (supervisor,) = supervisors_in(desktop.folder)
    supervisor.kill()
    desktop.until(lambda: desktop.supervisors.reap_dead() or are_gone(processes))
    assert desktop.end(key).outcome == requests.Stopped("its supervisor died")


def test_a_leftover_is_killed_though_an_earlier_process_had_its_id():
    with subprocess.Popen(["sleep", "60"], env={job_marker.VARIABLE: "7"}) as leftover:
        wait_until(lambda: job_marker.has_mark(leftover.pid, 7))
        known = next(one for one in psutil.process_iter() if one.pid == leftover.pid)
        known._ident = (known.pid, 1.0)  # as psutil remembers a process that started earlier
        job_marker.kill_marked(7)
    assert leftover.returncode == -signal.SIGKILL


def test_results(desktop):
    exits, missing = desktop.python("print('out'); os._exit(3)"), desktop.start("/no/such")
    greedy = desktop.python("x = b'x' * 2**27; time.sleep(600)", memory_mb=64)
    assert desktop.end(exits).outcome == requests.Exited(3) and desktop.output(exits) == ["out"]
    assert desktop.end(missing).outcome.code == CANNOT_EXECUTE
    assert isinstance(desktop.end(greedy).outcome, requests.OverMemory)


def test_root_on_a_mac_has_more_groups_than_it_may_set(monkeypatch):
    """As Python's docs say of macOS."""
    groups = []

    def setgroups(given):
        if len(given) > 16:
            raise ValueError("too many groups")
        groups[:] = given

    monkeypatch.setattr(os, "getgroups", lambda: list(range(21)))
    monkeypatch.setattr(os, "setgroups", setgroups)
    monkeypatch.setattr(os, "initgroups", lambda name, group: setgroups([group]))
    for name in ("setegid", "seteuid"):
        monkeypatch.setattr(os, name, lambda number: None)
    with Job(SimpleNamespace(account="nobody")).as_its_user():
        assert groups == [pwd.getpwnam("nobody").pw_gid]
    assert groups == [os.getgid()]
