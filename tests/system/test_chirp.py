"""condor_chirp, beside a real HTCondor's."""

import re

import pytest

from tests import real_htcondor
from tests.waiting import wait_until

# Each call's output and status. What is printed at a failure is Lull's own.
CALLS = """#!/bin/sh
chirp=${CHIRP:-$_CONDOR_BIN/condor_chirp}
call() {
    said=$("$chirp" "$@" 2> /dev/null)
    status=$?
    [ $status = 0 ] || said=
    echo "$*: $status $said"
}
call set_job_attr Stage '"two words"'
call set_job_attr Sum '1+2*X'
call set_job_attr JobPrio 7
call set_job_attr 'a b' 1
call set_job_attr Owner '"x"'
call set_job_attr ProcId 7
call set_job_attr_delayed ChirpA 4
call set_job_attr_delayed ChirpA 5
call set_job_attr_delayed chirpB '"x y"'
call set_job_attr_delayed Other 5
if [ $1 = true ]; then
    for name in Stage stage Sum ProcId Missing; do call get_job_attr $name; done
    call get_job_attr_delayed ChirpNone
else
    call get_job_attr_delayed ChirpA
    call get_job_attr_delayed ProcId
fi
call ulog 'hello there'
call ulog two words
call set_job_attr X
call nonsense
call
"""
JOBS = """
executable = calls
arguments = $(wanted)
want_io_proxy = $(wanted)
environment = CHIRP={}
output = out.$(wanted)
log = log
queue wanted in (false true)
"""
ATTRIBUTES = ("ProcId", "WantIOProxy", "Stage", "Sum", "JobPrio", "ChirpA", "ChirpB", "Other")


def observe(pool, chirp=""):
    pool.write("calls", CALLS)
    pool.run("condor_submit", pool.write("jobs.sub", JOBS.format(chirp)))
    pool.run("condor_wait", "log")

    def history():
        lines = pool.run("condor_history", "1", "-af:r", *ATTRIBUTES).stdout.splitlines()
        return len(lines) == 2 and sorted(lines)

    said = [(pool.folder / f"out.{wanted}").read_text() for wanted in ("false", "true")]
    notes = re.findall(r"^008 (\S+) \S+ \S+ (.*)", (pool.folder / "log").read_text(), re.MULTILINE)
    return [*(text.splitlines() for text in said), wait_until(history), notes]


@pytest.mark.timeout(300)
def test_it_does_what_htcondors_does(site):
    with real_htcondor.started() as real:
        folder = real.run("condor_config_val", "LIBEXEC").stdout.strip()
        theirs = observe(real, f"{folder}/condor_chirp")
    site.up()
    assert observe(site) == theirs
    assert theirs[2][1] == '1 true "two words" 1 + 2 * X 7 5 "x y" undefined'
    assert theirs[3] == [("(001.001.000)", "hello there")]


@pytest.fixture
def chirp(shared):
    """Runs condor_chirp in the first of two jobs."""
    text = "executable = /bin/sleep\narguments = 600\n+WantIOProxy = true\nqueue 2"
    cluster = shared.submit(text)

    def run(*words, status=0):
        shell = ("lull", "shell", "--wait", cluster, "--", "sh", "-c")
        return shared.run(*shell, '"$_CONDOR_BIN/condor_chirp" "$@"', "sh", *words, status=status)

    return run


def test_a_delayed_attribute_reaches_only_its_own_job_while_that_runs(shared, chirp):
    chirp("set_job_attr_delayed", "ChirpStep", "1")
    wait_until(lambda: shared.run("condor_q", "-af", "ChirpStep").stdout == "1\nundefined\n")


def test_refusals_name_their_cause(shared, chirp):
    for cause, *words in (
        ("at most 1,024 characters", "set_job_attr", "Long", f'"{"x" * 1023}"'),
        ("1 +", "set_job_attr_delayed", "ChirpBad", "1 +"),
        ("must be a string", "set_job_attr", "Iwd", "5"),
        ("transfer_input_files", "fetch", "there", "here"),
        ("Did you mean", "set_job_atr", "A", "1"),
    ):
        assert cause in chirp(*words, status=255).stderr
    outside = shared.run("condor_chirp", "get_job_attr", "Owner", status=255)
    assert "Run it inside a job" in outside.stderr


def test_the_exit_policy_sees_the_last_delayed_attributes(shared):
    calls = "for n in 1 2 3; do $_CONDOR_BIN/condor_chirp set_job_attr_delayed ChirpN $n; done"
    shared.write("job.sh", f"#!/bin/sh\n{calls}\n")
    cluster = shared.submit("executable = job.sh\non_exit_hold = ChirpN =!= 3\nqueue")
    shared.run("lull", "wait", cluster)
