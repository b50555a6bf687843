import pytest

from lull_events.model import requests
from lull_events.model.access import Principal
from lull_events.model.accounts import Share
from lull_events.model.measures import Sample
from lull_formats.config.shares import Group, ShareSettings
from lull_services.scheduler.explain import explainer
from lull_services.scheduler.explain.cluster_scan import spread
from tests.services.in_memory_pool import jobs

MANY = range(3000)
POLITE = {"Start": "KeyboardIdle > 900 && LoadAvg - CondorLoadAvg < 0.3"}


def texts(pool, job):
    return [cause.text for cause in pool.why(job).causes]


@pytest.mark.parametrize(
    ("attributes", "text"),
    [
        (
            {"RequestMemory": "8000"},
            "TARGET.Memory >= RequestMemory excludes 2 of 2 machines: "
            "the job asks for 8000 MB, and the best on offer is 4000 MB",
        ),
        (
            {"RequestCpus": "3"},
            "TARGET.Cpus >= RequestCpus excludes 2 of 2 machines: "
            "the job asks for 3, and the best on offer is 2",
        ),
        (
            {"Requirements": '(Memory > 1 && Machine == "c") && true'},
            'Machine == "c" excludes 2 of 2 machines: they have "a", "b"',
        ),
        (
            {"Requirements": "500 > Memory"},
            "500 > Memory excludes 2 of 2 machines: "
            "the job asks for less than 500 MB, and the best on offer is 1024 MB",
        ),
        (
            {"Requirements": "Memroy > 1"},
            "Memroy > 1 excludes 2 of 2 machines: "
            "none of them has an attribute Memroy. Did you mean memory?",
        ),
        (
            {"Requirements": "Machine == a"},
            "Machine == a excludes 2 of 2 machines: "
            'none of them has an attribute a. If it is text, put it in double quotes: "a"',
        ),
        (
            {"RequestMemory": "Nope * 2"},
            "TARGET.Memory >= RequestMemory excludes 2 of 2 machines: "
            "RequestMemory = Nope * 2 is undefined, because nothing is called Nope",
        ),
        (
            {"Requirements": 'regexp("(",Machine)'},
            'regexp("(",Machine) excludes 2 of 2 machines: '
            "its regular expression is not valid, or is too large",
        ),
        (
            {"Requirements": "Disk >= 107374182400"},
            "Disk >= 107374182400 excludes 2 of 2 machines: "
            "the job asks for 100 TB, and the best on offer is 0 KB",
        ),
        (
            {"RequestGPUs": "1"},
            "TARGET.GPUs >= RequestGPUs excludes 2 of 2 machines: none of them has a GPU",
        ),
    ],
)
def test_a_job_that_can_never_run_is_warned_of_at_once_with_the_clause(pool, attributes, text):
    pool.join("a", Memory="4000")
    pool.join("b", Cpus="2")
    pool.submit(**attributes)
    assert pool.answer.warnings == [f"no known machine can ever run job 1.0. {text}"]
    assert "no known machine can ever run it" in pool.why("1.0").summary
    assert texts(pool, "1.0") == [text]


def test_clauses_that_exclude_all_only_together(pool):
    pool.join("a", Memory="4000")
    pool.join("b", Cpus="2")
    pool.submit(RequestCpus="2", RequestMemory="2000")
    assert pool.answer.warnings[0].count("excludes 1 of 2") == 2


def test_one_hopeless_job_among_others_is_found(pool):
    pool.join("a")
    columns = {"RequestMemory": ["1", "1", "9999", "1"]}
    pool.send("user:ada", requests.Submit(jobs(4, columns)))
    assert "job 1.2" in pool.answer.warnings[0]


@pytest.mark.parametrize(
    ("machine", "job"),
    [
        (POLITE, {}),
        ({"Cpus": "KeyboardIdle < 10 ? 2 : 8"}, {"RequestCpus": "8"}),
        ({"Start": "ClockMin == 1440"}, {}),
        ({}, {"Requirements": "time() > 2000000000"}),
    ],
)
def test_a_job_that_only_has_to_wait_gets_no_warning(pool, machine, job):
    pool.join("a", **machine)
    assert pool.submit(**job) == []
    assert pool.answer.warnings == []


def test_a_start_that_refuses_the_job(pool):
    pool.join("a", Start='Owner == "bob" && KeyboardIdle > 900')
    pool.submit()
    assert pool.answer.warnings[0].endswith(
        """(a): the machine's START refuses this job, because it demands Owner == "bob\""""
    )


def test_each_machine_is_counted_under_its_reason(pool):
    for name in ("busy", "gone"):
        pool.join(name)
    pool.send("desktop:gone", requests.Leaving())
    pool.submit()
    for name in ("owned1", "owned2", "just-left"):
        pool.join(name, **POLITE)
    pool.join("reduced", Cpus="KeyboardIdle < 10 ? 0 : 8")
    pool.send("desktop:just-left", requests.OwnerLeft(60))
    pool.sample = Sample(load=2)
    pool.join("loaded", **POLITE)
    pool.send("desktop:loaded", requests.OwnerLeft(5000))
    pool.sample = Sample(paused=True)
    pool.join("paused")
    pool.submit()
    assert texts(pool, "2.0") == [
        "3 of 8 machines: the owner is at the machine",
        "1 of 8 machines: the machine is busy with other jobs",
        "1 of 8 machines: the machine is off, or out of reach",
        "1 of 8 machines: the owner was at the machine a short while ago",
        "1 of 8 machines: the owner's programs are using the machine",
        "1 of 8 machines: the owner has paused the machine",
    ]


def test_who_is_ahead(pool):
    pool.join("a")
    pool.submit(5, user="ada")
    pool.submit(user="bob")
    pool.submit(user="cy", RequestCpus="99")  # it is first in turn, but competes for nothing
    assert texts(pool, "1.3")[:2] == [
        "others are ahead of you by fair share: bob",
        "your own jobs are ahead of it, beginning with 1.1",
    ]
    assert [cause.code for cause in pool.why("2.0").causes] == ["busy"]


def test_limits_of_the_queue(pool):
    pool.limits = {"db_limit": 1}
    pool.restart()
    pool.join("a", Cpus="8")
    pool.submit(2, ConcurrencyLimits='"db"')
    assert (
        texts(pool, "1.1")[0] == "the concurrency limit db is 1, 1 is in use, and the job needs 1"
    )
    pool.submit(2, JobMaterializeLimit="1")
    assert pool.why("2.1").causes[0].code == "not_yet_in_line"
    pool.send("admin:root", requests.SetShare("user", "ada", Share(ceiling=2)))
    pool.submit()
    assert texts(pool, "3.0")[0].startswith("the ceiling for ada is 2 CPUs, 2 are in use")


def test_a_job_that_does_not_wait(pool):
    pool.join("a")
    pool.submit(2)
    pool.report("1.0", requests.Started)
    assert pool.why("1.0").summary == "is running on a."
    pool.report("1.0", requests.Paused, 1, "policy", 1, 500, "x11")
    assert pool.why("1.0", "user:ada").summary == "is frozen on a: the owner is at the machine."
    assert pool.why("1.0", "user:bob").summary == "is frozen on a."
    pool.send("user:ada", requests.Hold(["1.1"], "later"))
    assert pool.why("1.1").summary == "is held: later (by user ada)"
    assert pool.why("9.0") is None and pool.answer.problem == "not_found"
    assert pool.facts == []


def test_an_answer_that_runs_out_of_time_says_so(pool):
    pool.submit(RequestCpus="2")
    for memory, name in enumerate("abc", 1024):
        pool.join(name, Memory=str(memory))
    asked = iter(range(1000))
    answer = pool.scheduler.handle(
        Principal("user", "ada"), requests.Why("1.0"), pool.now, lambda: next(asked) > 10
    )
    assert answer.report.summary == "is waiting."
    assert answer.report.causes[-1].text == "there was time for only 1 of 3 machines"


def test_a_reduced_share_an_unseen_owner_and_low_memory_are_named(pool):
    pool.join("reduced", Cpus="KeyboardIdle < 10 ? 1 : 8")
    pool.sample = Sample(unseen="x11 cannot be watched")
    pool.join("blind", **POLITE)
    pool.sample = Sample(memory_is_low=True)
    pool.join("short")
    pool.submit(2)
    assert {text.removeprefix("1 of 3 machines: ") for text in texts(pool, "1.1")} == {
        "the machine is busy, and lends only 1 of its 8 CPUs: the owner is at the machine",
        "the owner counts as present, because no source can see whether they are",
        "the machine is low on memory",
    }


@pytest.mark.parametrize(
    ("attributes", "text"),
    [
        ({"ConcurrencyLimits": '"matlab:3"'}, "limit matlab is 2, and the job needs 3"),
        ({"RequestCpus": "5"}, "the ceiling for ada is 4 CPUs, and the job needs 5"),
        ({"RequestCpus": "3", "AcctGroup": '"small"'}, "small is 2 CPUs, and the job needs 3"),
        ({"AcctGroup": '"bare"'}, "the quota of group bare is 0 CPUs, and the job needs 1"),
    ],
)
def test_a_limit_that_can_never_be_met(pool, attributes, text):
    groups = {"small": Group(2, members=("*",)), "bare": Group(members=("*",))}
    pool.limits, pool.shares = {"matlab_limit": 2}, ShareSettings(groups=groups)
    pool.restart()
    pool.join("a", Cpus="8")
    pool.send("admin:root", requests.SetShare("user", "ada", Share(ceiling=4)))
    pool.submit(**attributes)
    [warning] = pool.answer.warnings
    assert "never" in warning and warning.endswith(text)
    explanation = pool.why("1.0")
    assert "never" in explanation.summary and explanation.causes[-1].text.endswith(text)


def test_each_reason_in_a_cluster_is_warned_of_with_its_count(pool):
    pool.join("a")
    columns = {"RequestMemory": ["1", "9999", "9999", "1"], "RequestCpus": ["1", "1", "1", "7"]}
    pool.send("user:ada", requests.Submit(jobs(4, columns)))
    memory, cpus = pool.answer.warnings
    assert "job 1.1, or 1 more like it. TARGET.Memory" in memory
    assert "job 1.3. TARGET.Cpus" in cpus


def test_all_of_a_large_cluster_is_counted(pool):
    pool.join("a")
    pool.send("user:ada", requests.Submit(jobs(2500, {"RequestCpus": ["7"] * 2500})))
    [warning] = pool.answer.warnings
    assert "job 1.0, or 2,499 more like it. TARGET.Cpus" in warning


def test_a_count_of_jobs_that_were_not_all_looked_at_says_so(pool, monkeypatch):
    monkeypatch.setattr(explainer, "_MOST_JUDGED", 10)
    pool.join("a")
    pool.submit(50, RequestCpus="7", Requirements="ProcId >= 0")
    [warning] = pool.answer.warnings
    assert "job 1.0, or at least 9 more like it. TARGET.Cpus" in warning


@pytest.mark.parametrize(
    ("ads", "text"),
    [
        (jobs(3000, Requirements="ProcId != 2501"), "ProcId != 2501 excludes"),
        (
            jobs(3000, {"RequestMemory": [str(9999 if n == 2501 else n / 9) for n in MANY]}),
            "the job asks for 9999 MB",
        ),
        (
            jobs(3000, {"ConcurrencyLimits": [f'"db:{3 if n == 2501 else 1}"' for n in MANY]}),
            "the concurrency limit db is 2",
        ),
    ],
)
def test_one_hopeless_job_is_found_anywhere_among_thousands_that_differ(pool, ads, text):
    pool.limits = {"db_limit": 2}
    pool.restart()
    pool.join("a")
    pool.send("user:ada", requests.Submit(ads))
    [warning] = pool.answer.warnings
    assert "job 1.2501. " in warning and text in warning


def test_every_job_is_among_those_that_are_spread():
    for count in range(40):
        assert sorted(spread(range(count))) == list(range(count))


@pytest.mark.parametrize(
    ("machine", "job", "text"),
    [
        ({}, {"Requirements": "Memory > 1 && KeyboardIdle > 900"}, "demand KeyboardIdle > 900,"),
        (POLITE, {"Requirements": "KeyboardIdle > 9999"}, "demand KeyboardIdle > 9999,"),
        ({"Start": "true && ClockMin == 1440"}, {}, "START demands ClockMin == 1440"),
        (
            {"Suspend": "false || Memory > 1"},
            {},
            "at once: SUSPEND holds by Memory > 1",
        ),
        ({"Preempt": 'TARGET.Owner == "ada"'}, {}, 'PREEMPT holds by TARGET.Owner == "ada"'),
        ({"IS_OWNER": "Cpus == 1"}, {}, "IS_OWNER holds by Cpus == 1"),
        ({"Cpus": "Disk > 5 ? 4 : 1"}, {"RequestCpus": "1 + (KeyboardIdle < 9)"}, "NUM_CPUS is 1"),
    ],
)
def test_what_does_not_allow_a_job_now_is_named_with_its_clause(pool, machine, job, text):
    pool.join("a", **machine)
    assert pool.submit(**job) == []
    [said] = texts(pool, "1.0")
    assert text in said


def test_a_clause_is_named_on_a_machine_that_has_other_jobs_too(pool):
    pool.join("a", Cpus="4")
    pool.submit()
    pool.submit(Requirements="KeyboardIdle > 900")
    assert "Requirements demand KeyboardIdle > 900" in texts(pool, "2.0")[0]


def test_the_clause_that_keeps_a_job_frozen_is_named(pool):
    pool.join("a", Suspend="LoadAvg > 7 || LoadAvg > 3", Continue="LoadAvg < 1")
    pool.submit()
    pool.report("1.0", requests.Started)
    pool.report("1.0", requests.Paused, 1, "policy")
    for load, rule in ((4, "SUSPEND holds by LoadAvg > 3"), (2, "CONTINUE demands LoadAvg < 1")):
        pool.sample = Sample(load=load)
        pool.beat("a", ("1.0", 1))
        assert pool.why("1.0", "user:ada").summary == f"is frozen on a: {rule}."


def test_a_job_behind_a_large_one_that_waits_for_its_ceiling_is_not_about_to_start(pool):
    pool.join("a", Cpus="8")
    pool.send("admin:root", requests.SetShare("user", "ada", Share(ceiling=2)))
    pool.submit(), pool.submit(RequestCpus="2")
    assert pool.submit() == []
    assert pool.why("3.0").summary == "is waiting."
    assert texts(pool, "3.0") == [
        "room under the ceiling for ada is being kept for the larger job 2.0"
    ]


def test_a_job_whose_request_on_a_machine_exceeds_the_ceiling_is_not_about_to_start(pool):
    pool.join("a", Cpus="8")
    pool.send("admin:root", requests.SetShare("user", "ada", Share(ceiling=2)))
    assert pool.submit(RequestCpus="TARGET.Cpus") == []
    assert texts(pool, "1.0") == ["the ceiling for ada is 2 CPUs, and the job needs 8"]


def test_a_busy_machine_says_what_is_short(pool):
    pool.join("a", Cpus="8", GPUs="1", DetectedGPUs='"0"')
    pool.submit(2, RequestMemory="600", RequestGPUs="1")
    assert texts(pool, "1.1")[0].endswith("the job waits for 600 MB of memory and 1 GPU")


def test_a_slow_regular_expression_is_named(pool):
    pool.join("a", Note=f'"{"a" * 60}!"')
    pool.submit(Requirements='regexp("^(a|aa)+$", Note)')
    assert "takes too long" in texts(pool, "1.0")[0]


def test_like_machines_are_judged_once(pool):
    for number in range(50):
        pool.sample = Sample(disk_kb=1000 + number)
        pool.join(f"m{number}", Mips=str(number))
    pool.submit(RequestCpus="2", RequestDisk="10", Requirements="TARGET.Disk >= RequestDisk")
    asked = iter(range(1000))
    answer = pool.scheduler.handle(
        Principal("user", "ada"), requests.Why("1.0"), pool.now, lambda: next(asked) > 20
    )
    assert [cause.machines for cause in answer.report.causes] == [50]


def test_an_administrators_typos_are_warned_of(pool):
    pool.shares = ShareSettings(groups={"physics": Group(4)})
    pool.restart()
    pool.send("admin:root", requests.Submit(jobs(AcctGroup='"phsyics"')))
    assert pool.answer.warnings[0].endswith("Did you mean physics?")
    pool.send("admin:root", requests.SetShare("user", "rooot", Share(factor=5)))
    assert pool.answer.warnings == ["the pool knows no user 'rooot'. Did you mean root?"]


def test_a_desktop_with_a_fat_drive_gets_no_job(pool):
    pool.sample = Sample(fat_drives="E:")
    pool.join("a")
    pool.submit()
    assert texts(pool, "1.0") == [
        "1 of 1 machine: the machine has a FAT drive, on which a job could write anywhere"
    ]
