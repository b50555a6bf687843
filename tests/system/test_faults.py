"""Parts of a running pool are killed and stopped. No acknowledged job may be lost or doubled."""

import contextlib
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import lull
from lull.client.selection import Selection
from lull_events.model import facts, requests
from lull_formats.errors import LullError
from lull_workers.base.protocol import SPAWNER
from tests.system.gated import Jobs, is_alive, output_of
from tests.system.site import command_line
from tests.waiting import wait_until

SUBMITTED, EXECUTING, EVICTED, TERMINATED = "000", "001", "004", "005"
PARTS = ("redis", "scheduler", "projections", "web", "worker", "spawner", "keeper")
FREEZERS = pytest.mark.parametrize("config", ["", "BASE_CGROUP ="], ids=["cgroups", "signals"])


@pytest.fixture
def up(site, monkeypatch):
    def up(config="", **desktops):
        site.up(config, **desktops)
        return Jobs(site, monkeypatch)

    return up


def kill(jobs, role):
    """Returns once the pool works again. Only a spawner is not replaced until a job needs it."""
    name = "desk1" if role in ("worker", "spawner") else role

    def find():
        if role != "spawner":
            return jobs.part(role, name)
        worker = jobs.part("worker", name)
        return worker and next((p for p in worker.children() if SPAWNER in command_line(p)), None)

    victim = wait_until(find)
    victim.kill()
    wait_until(lambda: not is_alive(victim))
    if role == "keeper":
        jobs.site.run("lull", "up", "--detach")
    if role != "spawner":
        wait_until(find)
    wait_until(lambda: answers(jobs.site))


def answers(site):
    """Whether every service is up. Clients wait 2 s for one, and a loaded machine takes longer."""
    with contextlib.suppress(lull.PoolDown):
        session = site.session()
        session.view(), next(session.history(Selection()), None)
        session.demand(requests.ShowShares())
        return True
    return False


def assert_one_result_each(jobs, wanted, may_run_again=()):
    wait_until(lambda: {fact.job for fact in jobs.facts(facts.JobCompleted)} >= set(wanted))
    wait_until(lambda: not jobs.pool.queue())
    wait_until(lambda: all(TERMINATED in jobs.log_events(job) for job in wanted))
    results = Counter((fact.job, fact.exit_code) for fact in jobs.facts(facts.JobCompleted))
    history = Counter(job.id for job in jobs.pool.history())
    for job in wanted:
        events = Counter(jobs.log_events(job))
        runs = 2 if job in may_run_again else 1
        assert (results[job, 0], history[job]) == (1, 1), job
        assert (events[SUBMITTED], events[EXECUTING], events[TERMINATED]) == (1, runs, 1), job
        assert len(jobs.runs(job)) == runs, job
        assert (jobs.site.folder / f"{job}.out").read_text() == output_of(), job


def test_running_and_queued_jobs_survive_the_death_of_each_part(up):
    jobs = up()
    wanted = jobs.submit(4)
    wait_until(lambda: len(jobs.facts(facts.JobStarted)) == 2)
    for role in PARTS:
        kill(jobs, role)
        jobs.let_beat(wanted[0], 2, ["main"])
        wanted += jobs.submit()
    assert [len(jobs.runs(job)) for job in wanted] == [1, 1] + [0] * (len(wanted) - 2)
    jobs.open_gate()
    assert_one_result_each(jobs, wanted)


def test_a_burst_of_submissions_survives_the_death_of_each_part(up):
    jobs = up()
    jobs.open_gate()
    acknowledged, going = [], [True]

    def submit_on_and_on():
        while going:
            with contextlib.suppress(LullError):  # not acknowledged, so nothing is owed
                acknowledged.extend(jobs.submit(2))

    def let_more_end():
        before = len(jobs.facts(facts.JobCompleted))
        wait_until(lambda: len(jobs.facts(facts.JobCompleted)) >= before + 4)

    with ThreadPoolExecutor() as threads:
        burst = threads.submit(submit_on_and_on)
        try:
            for role in PARTS:
                let_more_end()
                kill(jobs, role)
            let_more_end()
        finally:
            going.clear()
        burst.result()
    assert len(acknowledged) == len(set(acknowledged))
    assert_one_result_each(jobs, acknowledged)


@pytest.mark.cgroups
@FREEZERS
def test_a_dead_workers_job_freezes_until_a_new_worker_adopts_it(up, config):
    jobs = up(config, desk1="NUM_CPUS = 1", desk2="NUM_CPUS = 1")
    [job], [control] = jobs.submit(on="desk1", arguments="family"), jobs.submit(on="desk2")
    family = jobs.family(job)
    keeper = jobs.part("keeper")
    keeper.suspend()
    try:
        jobs.part("worker", "desk1").kill()
        wait_until(lambda: jobs.stands_still(job, control))
    finally:
        keeper.resume()
    jobs.let_beat(job, 2)
    assert all(map(is_alive, family))
    jobs.open_gate()
    assert_one_result_each(jobs, [job, control])
    assert jobs.facts(facts.JobPaused, job)[0].cause == "worker_silent"
    assert not any(map(is_alive, family))


@pytest.mark.cgroups
@FREEZERS
def test_a_dead_supervisors_job_is_killed_with_its_descendants_and_runs_again(up, config):
    jobs = up(config)
    job, *others = jobs.submit(arguments="family") + jobs.submit(2)
    family = jobs.family(job)
    wait_until(lambda: jobs.facts(facts.JobStarted, job))
    jobs.supervisor(job).kill()
    try:
        wait_until(lambda: not any(map(is_alive, family)))
    finally:
        for process in filter(is_alive, family):
            process.kill()
    [eviction] = wait_until(lambda: jobs.facts(facts.JobPreempted))
    assert (eviction.job, eviction.reason) == (job, "its supervisor died")
    jobs.open_gate()
    assert_one_result_each(jobs, [job, *others], may_run_again=[job])


def test_a_job_moves_when_its_lease_runs_out_and_the_desktop_comes_back(up):
    jobs = up("JOB_LEASE_DURATION = 4", desk1="NUM_CPUS = 1", desk2="NUM_CPUS = 1")
    [job] = jobs.submit(arguments="family")
    family = jobs.family(job)
    [first] = jobs.runs(job)
    wait_until(lambda: jobs.facts(facts.JobStarted, job))
    worker = jobs.part("worker", first)
    worker.suspend()
    try:
        wait_until(lambda: len(jobs.runs(job)) == 2)
        jobs.open_gate()  # the stale attempt would end too, if it could move
        # If the stopped desktop wrote the job logs, the other one has to take that over.
        wait_until(lambda: TERMINATED in jobs.log_events(job))
        assert all(map(is_alive, family))
    finally:
        worker.resume()
    wait_until(lambda: not any(map(is_alive, family)))
    [next_job] = jobs.submit(on=first)
    assert_one_result_each(jobs, [job, next_job], may_run_again=[job])
    assert sorted(jobs.runs(job)) == ["desk1", "desk2"]
    assert jobs.log_events(job) == [SUBMITTED, EXECUTING, EVICTED, EXECUTING, TERMINATED]
    assert jobs.facts(facts.JobPreempted)[0].reason == f"the lease on {first} ran out"


def test_a_hung_scheduler_is_replaced(up):
    jobs = up()
    wanted = jobs.submit(4)
    hung = jobs.part("scheduler")
    hung.suspend()
    jobs.open_gate()
    wait_until(lambda: not is_alive(hung))
    assert_one_result_each(jobs, wanted)


def test_down_and_up_keep_everything_and_running_jobs_run_again(site, monkeypatch, up):
    jobs = up()
    jobs.pool.submit({"executable": "/bin/false"}, 3).wait(60)
    running, waiting = jobs.submit(2, arguments="family"), jobs.submit(2)
    jobs.pool.hold(waiting[1])
    families = [process for job in running for process in jobs.family(job)]
    wait_until(lambda: len(jobs.facts(facts.JobStarted)) == 5)
    log, history = site.events(), site.run("condor_history", "-long").stdout

    site.run("lull", "down")
    assert not any(map(is_alive, families))
    site.run("lull", "up", "--detach")

    jobs.pool = lull.connect()
    assert site.events()[: len(log)] == log
    assert site.run("condor_history", "-long").stdout == history
    wait_until(lambda: [len(jobs.runs(job)) for job in running] == [2, 2])
    queue = [(running[0], "running"), (running[1], "running")]
    queue += [(waiting[0], "idle"), (waiting[1], "held")]
    wait_until(lambda: [(job.id, job.status) for job in jobs.pool.queue()] == queue)
    jobs.pool.release(waiting[1])
    jobs.open_gate()
    assert_one_result_each(jobs, running + waiting, may_run_again=running)


def test_a_fifo_without_a_reader_stalls_no_other_job_and_its_own_can_be_removed(site, up):
    jobs = up(desk1="NUM_CPUS = 4")
    for name in ("log.fifo", "out.fifo"):
        os.mkfifo(site.folder / name)
    stuck = jobs.submit(output="out.fifo")
    stuck += jobs.submit(log="log.fifo", executable="/bin/sleep", arguments="600")
    jobs.open_gate()
    others = jobs.submit(4)
    wait_until(lambda: all(TERMINATED in jobs.log_events(job) for job in others))
    assert [(job.id, job.status) for job in jobs.pool.queue(*stuck)] == [
        (job, "running") for job in stuck
    ]
    assert jobs.pool.remove(*stuck) == 2
    assert_one_result_each(jobs, others)
    assert [job.status for job in jobs.pool.history(*stuck)] == ["removed", "removed"]


def descriptors_while_asleep(process):
    """None if the process ran meanwhile, since it may have had a file open just for a moment."""
    switches, status = process.num_ctx_switches(), process.status()
    count = process.num_fds()
    has_slept = status == process.status() == psutil.STATUS_SLEEPING
    return count if has_slept and switches == process.num_ctx_switches() else None


def test_no_descriptor_leaks_or_reaches_a_job(site, up):
    jobs = up(desk1="NUM_CPUS = 1")
    worker = jobs.part("worker", "desk1")

    def job_after(*commands):
        """A waiting job, and its supervisor, which has run those jobs before it."""
        for command in commands:
            jobs.submit(2, **command)
        [job] = jobs.submit(executable="/bin/sh", arguments=["-c", "echo $$; exec sleep 600"])
        pid = int(wait_until(lambda: jobs.lines(f"{job}.out"))[0])
        site.write(f"{job}.pids", f"{pid}\n")
        wait_until(lambda: sorted(os.listdir(f"/proc/{pid}/fd")) == ["0", "1", "2"])
        return job, jobs.supervisor(job)

    job, supervisor = job_after({"executable": "/bin/true"})
    wait_until(lambda: EXECUTING in jobs.log_events(job))
    before = worker.num_fds(), wait_until(lambda: descriptors_while_asleep(supervisor))
    jobs.pool.remove(job)
    unstartable = {"executable": "/bin/true", "output": "/dev/null/out"}
    _, supervisor = job_after({"executable": "/bin/true"}, unstartable)
    wait_until(lambda: worker.num_fds() <= before[0])
    wait_until(lambda: descriptors_while_asleep(supervisor) == before[1])
