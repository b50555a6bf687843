"""condor_q and the commands that act on its jobs see a frozen job as running. The rest do not."""

import json
import time

import pytest

from tests.waiting import wait_until

pytestmark = pytest.mark.cgroups

# HTCondor's recorded answers for two frozen jobs, each with what Lull says instead, on purpose.
OVERRULED = {
    " S  0 ": " R  0 ",
    "0 idle, 0 running, 0 held, 2 suspended": "0 idle, 2 running, 0 held, 0 suspended",
}


@pytest.fixture
def frozen(shared, pool):
    cluster = shared.submit("executable = /bin/sleep\narguments = 600\nlog = job.log\nqueue 2")
    wait_until(lambda: len(pool.queue(constraint="NumJobStarts == 1")) == 2)
    shared.run("lull", "owner", "pause")
    wait_until(lambda: [job.status for job in pool.queue()] == ["suspended"] * 2)
    yield cluster
    shared.run("lull", "owner", "resume")


def test_condor_q_shows_it_as_running(shared, frozen):
    def q(*words):
        return shared.run("condor_q", frozen, *words).stdout

    for recorded, ours in OVERRULED.items():
        assert q("-nobatch").count(ours) == 2 and recorded not in q("-nobatch")
    assert f"     _      2      _      2 {frozen}.0-1" in q()
    assert q("-totals").count("2 running, 0 held, 0 suspended") == 2
    assert q("-af", "JobStatus", "LastSuspensionTime > 0") == "2 true\n" * 2
    assert q("-long").count("\nJobStatus = 2\n") == q("-run").count("@desk1") == 2
    ad, _ = json.loads(q("-json"))
    assert ad["JobStatus"] == 2 and ad["QDate"] <= ad["LastSuspensionTime"] <= time.time()
    assert q("-constraint", "JobStatus == 2", "-af", "ProcId") == "0\n1\n"
    assert q("-constraint", "JobStatus == 7", "-af", "ProcId") == q("-idle", "-af", "ProcId") == ""
    logged = ("-userlog", "job.log", "-af", "LastSuspensionTime > 0 ? JobStatus : 0")
    wait_until(lambda: q(*logged) == "2\n2\n")


def test_lulls_own_commands_keep_the_true_state(shared, pool, frozen):
    assert [job["status"] for job in shared.json("q")] == ["suspended"] * 2
    assert [job["JobStatus"] for job in pool.queue(constraint="JobStatus == 7")] == [7, 7]
    assert shared.run("condor_status", "-af", "Activity").stdout == "Suspended\n"


def test_constraints_of_the_commands_that_act_see_it_as_running(shared, pool, frozen):
    shared.run("condor_rm", "-constraint", "JobStatus == 7", status=1)
    shared.run("condor_qedit", "-constraint", "JobStatus == 2", "Tag", "1")
    shared.run("condor_hold", "-constraint", "JobStatus == 2 && ProcId == 0 && Tag == 1")
    shared.run("condor_rm", "-constraint", "JobStatus == 2")
    wait_until(lambda: [job.status for job in pool.queue()] == ["held"])
