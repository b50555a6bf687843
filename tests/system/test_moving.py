"""Jobs move between desktops with real CRIU, as an ordinary user, over TLS.

`here` and `there` share the users' homes, but neither their /tmp nor their uptime.
"""

import contextlib
import json
import os
import subprocess
import sys

import msgspec
import pytest

from lull_events.model.checkpoints import change_list_name
from lull_services.storage.folder import ServerFolder
from tests.programs import require, require_criu
from tests.recordings import DATA
from tests.system.institute import LAB, USERS, institute
from tests.system.test_owner import typing
from tests.waiting import wait_until
from tests.workers.terminal import Terminal

pytestmark = pytest.mark.cgroups

POLICY = """
use POLICY : OwnerFirst
NUM_CPUS = 8
StartIdleTime = 1
ContinueIdleTime = 1
MaxSuspendTime = 1
HighLoad = 1000
BackgroundLoad = 1000
JOB_LEASE_DURATION = 8
CHECKPOINT_PREEMPTION_DELAY = 1
PERIODIC_CHECKPOINT = $(PERIODIC_CHECKPOINT) || (TARGET.Often =?= true && JobUnsavedTime >= 1)
"""
CRIU = """#!/bin/sh
[ -e "$0.fails-$1" ] && echo "Error (test): told to fail" && exit 1
[ -z "$SECRET" ] && exec {} "$@"
"""
COMPILERS = {"sieve.c": "gcc", "threads.cpp": "g++", "heat.f90": "gfortran"}
# It counts to 3, waits, counts on to 6, and waits again. A printed number is in its table already.
COUNTING = """#!/bin/sh
for n in 1 2 3 4 5 6; do
  echo $n >> table; echo $n
  [ $((n % 3)) = 0 ] && until [ -e "$1$n" ]; do sleep 0.1; done
done
echo "ended on $(hostname), began on $LULL_MACHINE"
"""
SAVING = """#!/bin/sh
trap 'echo saved; exit 85' USR1
n=$(($(cat state 2> /dev/null || echo 0) + 1))
echo $n > state; echo $n
[ $n = 2 ] && until [ -e "$1" ]; do sleep 0.1; done
[ $n -lt 4 ] && exit 85
hostname
"""
COUNTED = "1\n2\n3\n4\n5\n6\n"
PATIENCE_S = 120


@pytest.fixture(scope="module")
def site():
    criu = require_criu()
    with institute(parent="/var/tmp") as site:
        site.start_server(POLICY)
        site.here, site.there = desktops = [*map(site.plug_in, ("here", "there"))]
        for desktop, uptime_s in zip(desktops, (10**7, 0), strict=True):
            (wrapper := desktop.folder / "criu").write_text(CRIU.format(criu))
            wrapper.chmod(0o755)
            config = f"CRIU = {wrapper}\nOWNER_SOURCES = terminal:{desktop.folder}/tty\n"
            (file := desktop.folder / "own.conf").write_text(config)
            desktop.owner = Terminal(desktop.folder / "tty")
            desktop.use_own_tmp(keeping=[sys.prefix, sys.base_prefix, DATA.parents[1]])
            desktop.uptime_s = uptime_s
            desktop.join(site.invite(), "--config", file)
        site.wait_for(*desktops)
        yield site
        for desktop in desktops:
            desktop.owner.close()


class Job:
    def __init__(self, site, name, text, script=None):
        self.site, self.name = site, name
        self.folder, self.gate = site.home_of("ada") / name, site.root / f"{name}.gate"
        site.here.run("mkdir", "-p", name, user="ada")
        if script:
            site.write("ada", f"{name}/{name}", script)
        usual = (
            f"initialdir = {name}\nexecutable = {name}/{name}\narguments = {self.gate}\n"
            'output = out\nerror = err\nlog = log\nrank = Machine == "here"\n'
            "environment = SECRET=1\nrequest_memory = 300"
        )
        file = site.write("ada", f"{name}.sub", f"{usual}\n{text}\nqueue\n")

        def both_are_ready():
            return [
                ad["TakesJobs"] and ad["HasCheckpointing"] for ad in site.listed().values()
            ] == [True] * 2

        wait_until(both_are_ready, PATIENCE_S)
        self.id = site.there.run("condor_submit", "-terse", file, user="ada").stdout.split()[0]

    def read(self, name="out"):
        """Reads a file from the job's scratch folder if it is there, and else from the user's."""
        own = self.site.root.glob(f"scratch/*/{self.id}-*/{name.replace('out', '_condor_stdout')}")
        with contextlib.suppress(FileNotFoundError):
            return next(own, self.folder / name).read_text()
        return ""

    def has_printed(self, text):
        wait_until(lambda: text in self.read(), PATIENCE_S)
        self.has_logged("Job executing")  # a job can print before its start has been reported

    def has_logged(self, text):
        wait_until(lambda: text in (self.folder / "log").read_text(), PATIENCE_S)

    def facts(self, kind):
        told = self.site.server.run("lull", "events", "--json", "--job", self.id).stdout
        return [
            fact for fact in map(json.loads, told.splitlines()) if fact["type"] == f"job.{kind}"
        ]

    def until(self, kind, count=1):
        return wait_until(lambda: self.facts(kind)[count - 1 :], PATIENCE_S)[0]

    def open(self, *gates):
        for gate in gates or [""]:
            open(f"{self.gate}{gate}", "w").close()

    def finish(self, *gates):
        self.open(*gates)
        self.site.there.run("lull", "wait", self.id, user="ada")
        return (self.folder / "out").read_text()

    def why(self):
        return self.site.there.run("lull", "why", self.id, user="ada").stdout

    def vacate(self):
        self.site.there.run("condor_vacate_job", self.id, user="ada")


def images(site, prefix=""):
    return sorted(ServerFolder(site.pool_folder / "server").checkpoints.glob(f"*/{prefix}*"))


def results_in(folder):
    return {
        p.name: p.read_text()
        for p in folder.iterdir()
        if p.name in ("out", "err") or p.suffix == ".table"
    }


def test_unmodified_programs_move_when_the_owner_stays(site, tmp_path):
    jobs = []
    for source in sorted((DATA / "movable").iterdir()):
        name = source.stem
        site.here.run("mkdir", name, user="ada")
        program = site.write("ada", f"{name}/{source.name}", source.read_text())
        if source.name in COMPILERS:
            build = (require(COMPILERS[source.name]), "-O1", "-o", f"{name}/{name}", program)
            site.here.run("condor_compile", *build, user="ada")
        (alone := tmp_path / name).mkdir()
        said = subprocess.run(
            [program.with_name(name), "/"], cwd=alone, capture_output=True, check=True
        )
        (alone / "out").write_bytes(said.stdout), (alone / "err").write_bytes(said.stderr)
        jobs.append(Job(site, name, "universe = standard"))
    jobs.append(own := Job(site, "own", "checkpoint = auto\nshould_transfer_files = YES", COUNTING))
    for job in jobs:
        job.has_printed("3\n" if job is own else "at the gate")

    with typing(site.here.owner):
        for job in jobs:
            restored = job.until("restored")
            assert (restored["origin"], restored["machine"]) == ("here", "there")
    assert "a checkpoint from here holds" in own.why()
    assert own.finish(3, 6) == f"{COUNTED}ended on there, began on here\n"
    assert (own.folder / "table").read_text() == COUNTED
    for job in jobs[:-1]:
        job.finish()
        assert results_in(job.folder) == results_in(tmp_path / job.name)
        assert len(job.facts("checkpointed")) == 1  # it had not run since, when it was evicted
    own.has_logged("Job was checkpointed"), own.has_logged("Restored from a checkpoint of here")
    wait_until(lambda: not [*images(site), *site.root.glob("scratch/*/*")])


def test_a_shell_is_left_out_of_an_image_and_the_moved_job_can_be_entered(site):
    job = Job(site, "entered", "universe = standard\n+Often = true", COUNTING)
    job.has_printed("3\n")

    def inside(script):
        return ("lull", "shell", job.id, "--", "sh", "-c", script)

    # An orphan, and a file that is open for writing, would each spoil an image.
    script = "exec 5> notes; (sleep 600 &); echo $_CONDOR_SCRATCH_DIR /proc/self/exe*; cat >&5"
    with site.there.start(*inside(script), user="ada", stdin=subprocess.PIPE) as shell:
        assert shell.stdout.readline() == "/run/lull-job /proc/self/exe\n"
        job.until("checkpointed", len(job.facts("checkpointed")) + 2)
        print("written after the dump", file=shell.stdin, flush=True)
        wait_until(lambda: job.read("notes"))
        with typing(site.here.owner):
            job.vacate()
            assert job.until("restored")["machine"] == "there"
        assert shell.wait(60) == 1 and "it has stopped" in shell.stderr.read()
    chirp = f"{site.commands}/condor_chirp"
    script = f"hostname; echo $LULL_MACHINE; {chirp} get_job_attr NumRestarts"
    assert site.there.run(*inside(script), user="ada").stdout == "there\nhere\n1\n"
    assert job.finish(3, 6) == f"{COUNTED}ended on there, began on here\n"
    assert job.read("notes") == "written after the dump\n" and not job.facts("checkpoint_failed")


def test_after_a_power_cut_no_line_is_doubled(site):
    job = Job(site, "cut", "universe = standard\n+Often = true", COUNTING)
    with past_its_checkpoint(job, 3, 6):
        site.here.lose_power()
    try:
        job.until("restored")
    finally:
        site.here.start_worker()
    assert job.finish(6) == f"{COUNTED}ended on there, began on here\n"
    assert (job.folder / "table").read_text() == COUNTED
    assert next(job.folder.glob(".table.cut-*")).read_text() == "4\n5\n6\n"
    job.has_logged(f"put back {job.folder}/table")


@contextlib.contextmanager
def failing(desktop, step):
    (switch := desktop.folder / f"criu.fails-{step}").touch()
    try:
        yield
    finally:
        switch.unlink()


@contextlib.contextmanager
def past_its_checkpoint(job, saved_at, last):
    """The job is saved at one gate, and runs on to the next while no dump succeeds."""
    job.has_printed(f"{saved_at}\n")
    job.until("checkpointed", len(job.facts("checkpointed")) + 2)
    with failing(job.site.here, "dump"):
        job.until("checkpoint_failed")
        job.open(saved_at)
        job.has_printed(f"{last}\n")
        yield


def test_a_restore_that_fails_still_names_the_files_that_it_put_back(site):
    job = Job(site, "told", "universe = standard\n+Often = true", COUNTING)
    with past_its_checkpoint(job, 3, 6), failing(site.here, "restore"):
        job.vacate()
        reason = job.until("restore_failed")["reason"]
        assert f"put back {job.folder}/table" in reason and "told to fail" in reason
        assert job.finish(6) == f"{COUNTED}ended on there, began on here\n"
    job.has_logged(f"put back {job.folder}/table")


CHANGING = """#!/bin/sh
mark() {{ echo $1; until [ -e "$gate$1" ]; do sleep 0.1; done; }}
gate=$1
[ -e "$gate"2 ] && echo afresh && exit
{before}
mark 1
{after}
mark 2
"""
LARGE = "truncate -s 65M large"


def ran_on_past_its_checkpoint(site, name, before, after):
    """The job does `before`, is saved, does `after`, and is evicted with no newer checkpoint."""
    site.here.run("sh", "-c", f"mkdir {name}; echo mine > {name}/input", user="ada")
    text = 'universe = standard\n+Often = true\nrequirements = Machine == "here"'
    job = Job(site, name, text, CHANGING.format(before=before, after=after))
    with past_its_checkpoint(job, 1, 2):
        site.here.run("sh", "-c", f"cd {name}; mkdir sibling; date > a; mv a b", user="ada")
        site.there.run("condor_hold", job.id, user="ada")
        job.until("preempted")
    site.there.run("lull", "edit", job.id, 'requirements=Machine == "there"', user="ada")
    job.open(2)
    site.there.run("condor_release", job.id, user="ada")
    return job


@pytest.mark.parametrize(
    ("name", "before", "after", "why"),
    [
        ("new", "", "exec 5>> rows; echo row >&5", "made {}/rows"),
        ("renaming", "", "mv input done", "renamed or deleted {}/input, made {}/done"),
        ("adding", "", "echo more >> input", "wrote {}/input"),
        ("huge", LARGE, "echo x 1<> large", "{}/large has changed since"),
        ("many", "seq 10100 | xargs touch", "echo row >> 10100", "wrote {}/10100"),
    ],
)
def test_a_job_whose_files_cannot_be_put_back_starts_afresh(site, name, before, after, why):
    job = ran_on_past_its_checkpoint(site, name, before, after)
    assert job.finish() == "afresh\n" and job.facts("restored") == []
    # Only the newest checkpoint, which is dropped first, surely began after `before` was done.
    reasons = [fact["reason"] for fact in job.facts("checkpoint_dropped")]
    assert why.replace("{}", str(job.folder)) in reasons[0]
    assert "starts from the beginning" in reasons[-1]
    job.has_logged("starts from the beginning")


def test_a_power_cut_does_not_hide_what_the_job_had_made(site):
    script = CHANGING.format(before="", after="echo row >> rows")
    job = Job(site, "dark", "universe = standard\n+Often = true", script)
    with past_its_checkpoint(job, 1, 2):
        changes = job.folder / change_list_name(job.id)  # written a moment after each change
        made = msgspec.json.encode(os.fsencode(job.folder / "rows"))
        wait_until(lambda: changes.exists() and made in changes.read_bytes())
        site.here.lose_power()
    try:
        assert job.finish(2) == "afresh\n"
    finally:
        site.here.start_worker()
    job.has_logged(f"the job made {job.folder}/rows")


def test_neither_others_files_nor_those_that_can_be_put_back_stop_a_restore(site):
    saving = "echo {} > draft; mv draft state; echo row >> large"
    before, after = f"{LARGE}; {saving.format(1)}", f"cat state; {saving.format(2)}"
    job = ran_on_past_its_checkpoint(site, "orderly", before, after)
    assert job.finish() == "1\n1\n2\n" and len(job.facts("restored")) == 1
    assert (job.folder / "large").stat().st_size == 65 * 2**20 + len("row\n") * 2
    wait_until(lambda: not [*job.folder.glob(".lull-*")])


CALLING = """#!/usr/bin/python3
import os, sys, time
open(note := os.path.join(os.environ["TMPDIR"], "note"), "w").write("kept")
print("step 1 FAILED", file=sys.stderr, flush=True)
print("waiting", flush=True)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.1)
os.system("echo step 2 > /dev/stderr")
try:
    os.wait()
except ChildProcessError:
    print(open(note).read(), flush=True)
os.kill(os.getpid(), 10)
"""


def test_a_moved_job_keeps_its_scratch_folder_and_all_that_it_has_printed(site):
    job = Job(site, "calling", "universe = standard", CALLING)
    job.has_printed("waiting")
    job.vacate()
    job.until("restored")
    job.open()
    assert job.until("completed")["signal"] == 10
    assert (job.read(), job.read("err")) == ("waiting\nkept\n", "step 1 FAILED\nstep 2\n")


def test_a_job_that_cannot_be_dumped_stays_frozen_and_goes_on(site):
    script = COUNTING.replace("for n", "(sleep 600 &)\nfor n")
    job = Job(site, "stuck", 'universe = standard\nrequirements = Machine == "here"', script)
    job.has_printed("3\n")
    with typing(site.here.owner):
        job.until("checkpoint_failed")
        assert "is frozen on here" in job.why() and "sleep has outlived its parent" in job.why()
        job.open(3)
        assert "is frozen" in job.why() and job.read() == "1\n2\n3\n"
    assert job.finish(6) == f"{COUNTED}ended on here, began on here\n"


def test_a_failed_restore_tries_elsewhere_then_the_older_image_then_the_start(site):
    job = Job(site, "unlucky", "universe = standard", COUNTING)
    job.has_printed("3\n")
    with failing(site.here, "restore"):
        job.vacate()
        assert "told to fail" in job.until("restore_failed")["reason"]
        assert job.until("restored")["machine"] == "there"
    job.open(3)
    job.has_printed("6\n")

    def alter_the_newest(count):
        site.there.run("condor_hold", job.id, user="ada")
        wait_until(lambda: len(job.facts("preempted")) == len(job.facts("started")), PATIENCE_S)
        wait_until(lambda: len(images(site, f"{job.id}-")) == 2)  # a dropped one is deleted later
        for image in images(site, f"{job.id}-")[-count:]:
            with image.open("r+b") as file:
                file.seek(image.stat().st_size // 2)
                file.write(b"altered")
        site.there.run("condor_release", job.id, user="ada")

    alter_the_newest(1)
    assert "goes back to the one before" in job.until("checkpoint_dropped")["reason"]
    assert job.until("restored", 2)["origin"] == "here"
    job.has_printed(COUNTED)
    assert job.read() == COUNTED

    alter_the_newest(2)
    assert "starts from the beginning" in job.until("checkpoint_dropped", 3)["reason"]
    assert job.finish(6) == f"{COUNTED}ended on here, began on here\n"
    job.has_logged("damaged or gone")


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_a_program_that_saves_its_own_state_needs_no_criu(site, transfer):
    text = "checkpoint_exit_code = 85\ntransfer_checkpoint_files = state\nkill_sig = SIGUSR1"
    with failing(site.here, "dump"), failing(site.there, "restore"):
        job = Job(site, f"saving{transfer}", f"{text}\nshould_transfer_files = {transfer}", SAVING)
        job.has_printed("2\n")
        site.there.run("lull", "edit", job.id, 'requirements=Machine == "there"', user="ada")
        job.vacate()
        job.until("restored")
        assert job.finish() == "1\n2\nsaved\n3\n4\nthere\n"
    assert [fact["machine"] for fact in job.facts("checkpointed")] == ["here", "here", "there"]


def test_a_restored_job_has_its_users_rights_and_no_more(site):
    script = COUNTING + "grep -E '^(Uid|CapPrm|CapAmb)' /proc/$$/status; id -G; chrt -p $$\n"
    job = Job(site, "humble", "universe = standard", script)
    job.has_printed("3\n")
    job.vacate()
    job.until("restored")
    said = " ".join(job.finish(3, 6).split())
    uid, nothing = USERS["ada"], "0" * 16
    assert f"Uid: {uid} {uid} {uid} {uid} CapPrm: {nothing} CapAmb: {nothing} {uid} {LAB}" in said
    assert "SCHED_IDLE" in said and "pid 1000's" not in said


def test_a_movable_job_makes_room_for_a_user_far_below_their_share(site):
    job = Job(site, "greedy", "checkpoint = true\nrequest_cpus = 8", COUNTING)
    job.has_printed("3\n")
    site.server.run("lull", "share", "ada", "--factor", "100000")
    text = 'executable = /bin/true\nrequirements = Machine == "here"\nqueue\n'
    file = site.write("bob", "small.sub", text)
    small = site.there.run("condor_submit", "-terse", file, user="bob").stdout.split()[0]
    assert "fair share" in job.until("vacating")["reason"]
    site.there.run("lull", "wait", small, user="bob")
    site.server.run("lull", "share", "ada", "--factor", "0")
    job.until("restored")
    assert job.finish(3, 6).startswith(COUNTED)
