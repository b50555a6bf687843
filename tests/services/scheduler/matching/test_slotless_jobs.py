"""Jobs that are skipped, jobs of the local universes, and whom a job is charged to."""

from lull_events.model import facts, requests
from lull_events.model.members import Terms
from lull_formats.slotless import FIRST_LOCAL_SLOT, MOST_LOCAL_JOBS
from tests.services.in_memory_pool import EPOCH_MS, jobs

LOCAL = {"JobUniverse": "12", "SubmitHost": '"home"'}
HOME = {"LocalUniverseHost": '"home"', "Start": "false"}


def skipped(pool):
    return [fact for fact in pool.facts if isinstance(fact, facts.JobsSkipped)]


def test_noop_jobs_complete_without_any_machine(pool):
    pool.submit(2500, IsNoopJob="true", NoopJobExitCode="3")
    assert [(fact.procs, fact.exit_code) for fact in skipped(pool)] == [
        ([(0, 1000)], 3),
        ([(1000, 2000)], 3),
        ([(2000, 2500)], 3),
    ]
    assert pool.state.clusters == {} and pool.answer.warnings == []


def test_an_expression_picks_the_jobs_to_skip(pool):
    pool.join("desk", Cpus="4")
    assert pool.submit(3, IsNoopJob="ProcId != 1", NoopJobExitSignal="9") == [("1.1", "desk")]
    assert [(f.procs, f.exit_code, f.signal) for f in skipped(pool)] == [
        ([(0, 1)], None, 9),
        ([(2, 3)], None, 9),
    ]


def test_a_noop_job_waits_while_it_is_held_and_its_failure_counts(pool):
    pool.submit(IsNoopJob="true", NoopJobExitCode="1", JobStatus="5")
    pool.send("user:ada", requests.Submit(jobs(), after=["1"]))
    assert sorted(pool.state.clusters) == [1, 2]
    pool.send("user:ada", requests.Release(["1"]))
    assert pool.facts[-1].reason.endswith("1.0, which has failed") and not pool.state.clusters


def test_a_local_job_starts_on_its_submit_machine_and_takes_no_slot(pool):
    pool.join("other", LocalUniverseHost='"other"', Cpus="8")
    pool.submit(2, **LOCAL)
    assert pool.matches == [] and "no worker knows its user" in pool.why("1.0").summary
    assert pool.join("home", **HOME) == [("1.0", "home"), ("1.1", "home")]
    assert pool.state.jobs["1.1"].attempt.slot == FIRST_LOCAL_SLOT + 1
    pool.join("home", **HOME | {"Start": "true"})
    assert pool.submit(Requirements='TARGET.Machine == "home"') == [("2.0", "home")]
    pool.finish("1.0", exit_code=127)  # which would send another job to a second machine
    assert isinstance(pool.facts[-1], facts.JobCompleted)


def test_local_jobs_keep_their_start_times_limits_and_requirements(pool):
    pool.join("home", **HOME)
    assert len(pool.submit(MOST_LOCAL_JOBS + 1, **LOCAL)) == MOST_LOCAL_JOBS
    pool.restart(), pool.beat("home", *((job, 1) for job in pool.running()))
    assert pool.facts == [] and "such jobs already" in pool.why(f"1.{MOST_LOCAL_JOBS}").summary
    assert pool.finish("1.0") == [(f"1.{MOST_LOCAL_JOBS}", "home")]
    pool.finish("1.1")
    assert pool.submit(Requirements="MY.Go", Go="false", **LOCAL) == []
    assert "its requirements demand MY.Go" in pool.why("2.0").summary
    assert pool.submit(DeferralTime=str(EPOCH_MS // 1000 + 2), **LOCAL) == []
    pool.wait(2000)
    assert pool.matches == [("3.0", "home")]


def test_in_a_shared_pool_only_a_machine_that_knows_the_user_runs_it(pool):
    pool.founders = {"admin:root"}
    pool.restart()
    pool.send("admin:root", requests.AddUser("ada", "0" * 64))
    pool.send("admin:root", requests.Invite("i", "1" * 64, 100, Terms()))
    pool.send("invitation:i", requests.Join("home", "2" * 64, 1))
    pool.join("home", **HOME)
    assert pool.submit(**LOCAL) == [] and "no worker knows its user" in pool.answer.warnings[0]
    pool.send("desktop:home", requests.Vouch("ada", "3" * 64, 1000))
    assert pool.matches == [("1.0", "home")]


def test_what_needs_a_slot_or_a_transfer_is_refused_for_a_local_job(pool):
    for more in ({"RequestGPUs": "1"}, {"TransferInput": '"a,https://h/b"'}):
        pool.submit(**LOCAL | more)
        assert "Use universe = vanilla" in pool.answer.message
    pool.submit(**LOCAL, TransferInput='"a"', RequestGPUs="0")
    assert pool.state.clusters


def test_only_an_administrator_charges_another_user(pool):
    pool.join("desk", Cpus="4")
    pool.submit(user="ada", AcctGroupUser='"bob"')
    assert "charged to ada, and not to 'bob'" in pool.answer.warnings[0]
    pool.send("admin:portal", requests.Submit(jobs(2, AcctGroupUser='"cy"')))
    assert pool.answer.warnings == []
    pool.restart()
    assert {name: one.held_cpus for name, one in pool.state.users.items()} == {"ada": 1, "cy": 2}
    pool.send("admin:portal", requests.Edit(["1"], {"AcctGroupUser": '"cy"'}))
    assert pool.answer.problem == "forbidden"
