import pytest

from lull_events.model import facts, requests
from lull_events.model.pinning import Seen
from lull_services.projections.pinning import judge
from tests.services.in_memory_pool import jobs

FOUR_CORES = {"CpuTopology": '"0/0:0-3+4-7"', "Cpus": "100", "Memory": "100000"}


def given(pool):
    return [fact.pinned for fact in pool.facts if isinstance(fact, facts.JobMatched)]


def test_pinned_jobs_get_whole_cores_and_never_the_same(pool):
    pool.join("desk", **FOUR_CORES)
    pool.submit(3, PinFlags='"--ntasks=3"')
    assert given(pool) == ["0/0:0-1+4-5", "0/0:2-3+6-7"]
    pool.restart()
    pool.beat("desk", ("1.0", 1), ("1.1", 1))
    assert given(pool) == []
    assert "other pinned jobs have the real CPUs" in pool.why("1.2").causes[0].text
    assert pool.submit() == [("2.0", "desk")]
    pool.finish("1.1")
    assert given(pool) == ["0/0:2-3+6-7"]


def test_a_job_waits_for_the_cpu_that_it_names(pool):
    pool.join("desk", **FOUR_CORES)
    flags = ['"--cpu-bind=map_cpu:6"', '"--cpu-bind=map_cpu:2"', '"--cpu-bind=map_cpu:3"']
    pool.send("user:ada", requests.Submit(jobs(3, columns={"PinFlags": flags})))
    assert given(pool) == ["0/0:2+6", "0/0:3+7"]
    assert pool.finish("1.0") == [("1.1", "desk")]


@pytest.mark.parametrize("topology", ['"0/0:0-3"', '"nonsense"', "undefined"])
def test_a_desktop_with_too_few_real_cpus_gets_none(pool, topology):
    pool.join("desk", **FOUR_CORES | {"CpuTopology": topology})
    assert pool.submit(PinFlags='"--ntasks=5"') == []
    assert "real CPUs cannot hold" in pool.answer.warnings[0]
    assert [cause.code for cause in pool.why("1.0").causes] == ["pinning"]


@pytest.mark.parametrize(
    "flags", ['"--mem-bind=local"', '"--mem=4G"', '"-N 2"', '"-n 9000"', "4", '""']
)
def test_bad_flags_are_refused(pool, flags):
    pool.submit(pinflags=flags)
    assert (pool.answer.problem, pool.facts) == ("invalid", [])


def test_reports_are_checked_and_count_once(pool):
    pool.join("desk", **FOUR_CORES)
    pool.submit(PinFlags='"--ntasks=2"')
    seen = [Seen("0", "0"), Seen("1", "4")]
    [fact] = pool.report("1.0", requests.Pinned, 1, seen)
    assert judge(1, fact).verdict == "equal"
    assert pool.report("1.0", requests.Pinned, 1, seen) == []
    assert pool.report("1.0", requests.Pinned, 2, [Seen("0-999999", "0")]) == []
    assert pool.answer.problem == "invalid"
    for sender, request in (
        ("user:ada", requests.Edit(["1.0"], {"PinFlags": '"--ntasks=1"'})),
        ("user:ada", requests.PublishPinning("node", "-n 2", "0/0:0+4", seen)),
    ):
        assert (pool.send(sender, request), pool.answer.problem) == ([], "forbidden")


@pytest.mark.parametrize(
    ("later", "verdict"),
    [
        (Seen("0-1", "7", limit="6-7"), "limited"),
        (Seen("0", "5", limit="6-7"), "different"),
        (Seen("0", "7"), "different"),
    ],
)
def test_a_limit_excuses_only_masks_inside_it(later, verdict):
    seen = [Seen("0", "0"), Seen("1", "4"), later]
    assert judge(1, facts.JobPinned("1.0", 1, "d", 1, "-n 2", "0/0:0+4", seen)).verdict == verdict
