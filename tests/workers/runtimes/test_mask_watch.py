"""A pinned job's tasks under a real supervisor, with cgroups and without."""

import signal

import psutil
import pytest

from lull_events.model.pinning import Seen
from lull_events.model.requests import Exited, Paused, Pinned, Resumed, Started
from lull_workers.base.protocol import Stop
from tests.workers.supervisor.test_limits import CPUS, SEVERAL_CPUS, affinities, desktop  # noqa: F401

FIRST, LAST = CPUS[0], CPUS[-1]
MASKS = [[FIRST], [LAST]]

pytestmark = [pytest.mark.cgroups, SEVERAL_CPUS]


def test_every_task_is_confined_frozen_and_ended(desktop):  # noqa: F811
    script = "(sleep 600 & echo $!); echo $$; exec sleep 600"  # each leaves an orphan
    job = desktop.start("/bin/sh", "-c", script, cpus=2, masks=MASKS)
    pids = [int(pid) for pid in desktop.printed(job, 4)]
    desktop.instruct(job, cpus=1)
    desktop.until(lambda: affinities(pids) == {(LAST,)})
    desktop.instruct(job)
    desktop.until(
        lambda: sorted(psutil.Process(p).cpu_affinity() for p in pids) == sorted(MASKS * 2)
    )
    desktop.instruct(job, pause=True)
    assert desktop.report_of(job, Paused).processes == 5
    if not desktop.cgroup_paths:
        desktop.until(lambda: {psutil.Process(pid).status() for pid in pids} == {"stopped"})
    desktop.instruct(job)
    desktop.report_of(job, Resumed)
    desktop.supervisors.instruct(job, Stop("enough", grace_ms=600_000))
    desktop.end(job)
    assert not any(map(psutil.pid_exists, pids))
    last = [updates for updates in desktop.updates if isinstance(updates, Pinned)][-1]
    assert [one for one in last.seen if not one.limit] == [
        Seen("0", f"{FIRST}"),
        Seen("1", f"{LAST}"),
    ]


def test_a_task_that_ends_under_a_limit_is_no_fault_once_it_lifts(desktop):  # noqa: F811
    script = "echo $$; until [ -e go$LULL_TASK_RANK ]; do sleep 0.01; done; kill $$"
    job = desktop.start("/bin/sh", "-c", script, cpus=2, masks=[[FIRST], [FIRST]])
    desktop.report_of(job, Started)
    tasks = [psutil.Process(int(pid)) for pid in desktop.printed(job, 2)]
    desktop.instruct(job, cpus=1)
    desktop.until(lambda: all(task.cpu_affinity() == [LAST] for task in tasks))
    (desktop.folder / "go0").touch()
    desktop.until(lambda: any(task.status() == "zombie" for task in tasks))
    desktop.instruct(job)
    desktop.until(lambda: any(task.cpu_affinity() == [FIRST] for task in tasks))
    (desktop.folder / "go1").touch()
    assert desktop.end(job).outcome == Exited(signal=signal.SIGTERM)
    last = [updates for updates in desktop.updates if isinstance(updates, Pinned)][-1]
    assert last.seen == [Seen("0-1", f"{FIRST}"), Seen("0-1", f"{LAST}", limit=f"{LAST}")]
