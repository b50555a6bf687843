"""Short jobs that one lasting process starts. Each must fare as a forked job would."""

import os

import psutil
import pytest

from lull_events.model.requests import Exited, OverMemory, Paused, Started, Stopped
from lull_workers.base.protocol import Stop
from lull_workers.system.linux import confinement
from tests.system.gated import is_alive
from tests.workers.supervised import Supervised

pytestmark = pytest.mark.cgroups

WAIT = "print(os.getpid())\ntime.sleep(600)"
SURROUNDINGS = """
grep -E '^(Umask|Sig(Blk|Ign)|[UG]id|Cap|Cpus_allowed:)' /proc/self/status
cat /proc/$$/cgroup /proc/$$/oom_score_adj; grep -v 'file locks' /proc/$$/limits
cut -d' ' -f 18,19,41 /proc/$$/stat; ionice; pwd; ls /proc/$$/fd; ls -A "$_CONDOR_SCRATCH_DIR"
[ "$(cut -d' ' -f 5,6 /proc/$$/stat)" = "$$ $$" ] && echo leads; [ -p /dev/stdout ] && echo piped
env | cut -d= -f1 | sort
"""


@pytest.fixture
def desktop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cgroup_paths = confinement.prepare(tmp_path) or {}
    desktop = Supervised(tmp_path, cgroup_paths or None)
    try:
        if not {"cpu", "freezer"} <= cgroup_paths.keys():
            pytest.skip("may make no such cgroups here")
        yield desktop
    finally:
        desktop.close()
        confinement.clean_up(tmp_path)
    assert not [where for where in cgroup_paths.values() if os.path.exists(where.path)]


def shell(desktop, script, is_short=True):
    key = desktop.start("/bin/sh", "-c", script, is_short=is_short)
    return desktop.end(key), desktop.output(key)


def test_one_process_starts_job_after_job(desktop):
    def parents():
        said = [shell(desktop, "echo $PPID $CONDOR_STARTER_PID; exit 3") for _ in range(2)]
        assert [end.outcome for end, _ in said] == [Exited(3)] * 2
        (parent, supervisor), (again, _) = (output for _, output in said)
        return parent == again != supervisor

    desktop.until(parents)  # on a busy machine a job may last, and its parent then leaves


def relay_of(supervisor):
    """Its only child that has no session of its own."""
    children = psutil.Process(int(supervisor)).children()
    (relay,) = (one for one in children if os.getsid(one.pid) != one.pid)
    return relay


def test_one_process_relays_the_output_of_job_after_job(desktop):
    def relays():
        found = []
        for word in ("one", "two"):
            script = f"echo $CONDOR_STARTER_PID; echo {word} > /dev/stderr; seq 30000"
            supervisor, *rest = shell(desktop, script)[1]
            assert rest == [word, *map(str, range(1, 30001))]
            if psutil.Process(int(supervisor)).children():  # or else the job has lasted
                found.append(relay := relay_of(supervisor))
                desktop.until(lambda relay=relay: relay.num_fds() <= 4)
        return len(found) == 2 and found[0] == found[1]

    desktop.until(relays)


def test_a_relay_that_has_died_between_two_jobs_is_replaced(desktop):
    def relay():
        (supervisor,) = shell(desktop, "echo $CONDOR_STARTER_PID")[1]
        return psutil.Process(int(supervisor)).children() and relay_of(supervisor)

    (first := desktop.until(relay)).kill()
    desktop.until(lambda: not is_alive(first))
    end, output = shell(desktop, "echo again")
    assert (end.outcome, output) == (Exited(0), ["again"])


def test_a_job_finds_the_same_surroundings_as_a_forked_one(desktop):
    def surroundings(is_short):
        said = shell(desktop, SURROUNDINGS, is_short)[1]
        # glibc's posix_spawn ignores its own two signals, for which each program sets handlers.
        at = said.index("SigIgn:") + 1
        said[at] = hex(int(said[at], 16) & ~(0b11 << 31))
        return [word.rpartition("/")[0] if ":/" in word else word for word in said]

    forked = surroundings(is_short=False)
    assert {"leads", "piped", "idle", ".job.ad"} <= set(forked)
    assert surroundings(is_short=True) == surroundings(is_short=True) == forked


@pytest.mark.parametrize("program", ["/no/such/program", "/etc/passwd"])
def test_a_failure_to_start_is_the_same_too(desktop, program):
    short, forked = (desktop.end(desktop.start(program, is_short=one)) for one in (True, False))
    assert short.outcome == forked.outcome
    assert not [update for update in desktop.updates if isinstance(update, Started)]
    assert shell(desktop, "kill -9 $$")[0].outcome == Exited(signal=9)


def test_what_a_job_leaves_behind_is_killed(desktop):
    _, (orphan,) = shell(desktop, "setsid sleep 600 & echo $!")
    assert not psutil.pid_exists(int(orphan))
    assert shell(desktop, "true")[0].outcome == Exited(0)


def test_a_job_is_not_billed_for_those_before_it(desktop):
    spin = "i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done"
    earlier_ms = sum(shell(desktop, spin)[0].usage.user_cpu_ms for _ in range(5))
    assert shell(desktop, "sleep 0.4")[0].usage.user_cpu_ms < earlier_ms / 5


def test_a_job_that_lasts_becomes_its_supervisors_child(desktop):
    key = desktop.python(f"print(os.environ['CONDOR_STARTER_PID'])\n{WAIT}", is_short=True)
    supervisor, job = (psutil.Process(int(pid)) for pid in desktop.printed(key, 2))
    desktop.until(lambda: job.ppid() == supervisor.pid)
    job.terminate()
    assert desktop.end(key).outcome == Exited(signal=15)


def test_it_is_frozen_and_stopped_from_its_first_moment(desktop):
    shell(desktop, "true")
    key = desktop.python(WAIT, is_short=True)
    desktop.instruct(key, pause=True)
    desktop.report_of(key, Paused)
    desktop.instruct(key)
    job = psutil.Process(int(desktop.printed(key)[0]))
    desktop.supervisors.instruct(key, Stop("enough", grace_ms=5000))
    assert desktop.end(key).outcome == Stopped("enough")
    assert not is_alive(job)

    key = desktop.python(WAIT, is_short=True)
    desktop.supervisors.instruct(key, Stop("at once", grace_ms=600_000))
    assert desktop.end(key).outcome == Stopped("at once")


def test_its_memory_is_limited(desktop):
    code = "held = bytearray(b'x') * 200_000_000\ntime.sleep(600)"
    assert isinstance(
        desktop.end(desktop.python(code, memory_mb=40, is_short=True)).outcome, OverMemory
    )
    assert shell(desktop, "true")[0].outcome == Exited(0)


def test_a_job_with_a_large_ad_is_forked(desktop):
    script = "[ $PPID = $CONDOR_STARTER_PID ]"
    key = desktop.start("/bin/sh", "-c", script, job_ad="A = 1\n" * 100_000, is_short=True)
    assert desktop.end(key).outcome == Exited(0)
