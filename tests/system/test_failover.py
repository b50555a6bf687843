"""Jobs are submitted and run while the active server is lost, again and again.

`make chaos` sets FAILOVERS to 50. CHAOS_SEED repeats an order of the faults.
"""

import email
import os
import random
import re
import shutil
import statistics
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from functools import partial

import psutil
import pytest

from lull.admin.pool import processes
from lull.admin.pool.layout import GUARD, REDIS, SCHEDULER, Folders
from lull_events.model.access import Token
from lull_services.storage.sqlite import reading
from lull_workers.base.setup import Setup
from tests.system.institute import institute, redis_cli
from tests.system.two_servers import TwoServers, eventually, use_new_redis, use_small_snapshots

FAILOVERS = int(os.environ.get("FAILOVERS", 1))
SEED = int(os.environ.get("CHAOS_SEED", 1))
pytestmark = pytest.mark.timeout(500 + 120 * FAILOVERS)
long_run = pytest.mark.skipif(FAILOVERS == 1, reason="'make chaos' runs it")

# Its output says when it ran, and proves that its input and its environment arrived.
SHORT = """#!/bin/sh
read -r now _ < /proc/uptime
echo "$now $(cat "$1") $SECRET" > "$1.out"
"""
# It stores one checkpoint, and then lasts until it is told to end.
LASTING = """#!/bin/sh
[ -e state ] || { echo "$LULL_JOB" >> "$1/from-scratch"; echo saved > state; exit 85; }
echo "$LULL_JOB" >> "$1/from-checkpoint"
until [ -e "$1/over.$LULL_JOB" ]; do sleep 0.5; done
"""
TRANSFER = "should_transfer_files = YES\nrequest_disk = 0\nrequest_memory = 32\nlog = jobs.log\n"


class Failovers(TwoServers):
    def __init__(self, site):
        super().__init__(site)
        self.chance, self.home = random.Random(SEED), site.home_of("ada")
        self.acknowledged = {}  # each short job's input, by its id
        self.lasting = []
        self.recipients = []  # one for each job, since one recipient would get slow digests
        self.takeovers_s = []
        site.write("ada", "short.sh", SHORT)
        site.write("ada", "lasting.sh", LASTING)

    def set_up(self):
        """The desktops and bob get their tokens while the pool has one server."""
        first, second = self.servers
        self.start_first()
        invitation = first.json("machine", "add")["token"]
        self.login.join(invitation, "--submit-only"), self.desktop.join(invitation)
        self.bobs = first.json("user", "add", "bob")["token"]
        self.login.run("lull", "login", self.bobs, user="bob")
        eventually(self.login.gives_tokens)
        self.add("witness", self.witness, by=first)
        self.add("standby", second, by=first)
        self.wait_until_in_sync()
        self.login.run("condor_q", user="bob")

    def ada(self, *command, **options):
        return self.login.run(*command, user="ada", **options).stdout

    def submit(self, text):
        said = self.ada("condor_submit", "-terse", "-", stdin=f"{TRANSFER}{text}\nqueue\n")
        return said.split()[0]

    def submit_short(self, *lines):
        name = f"in-{os.urandom(6).hex()}"
        self.site.write("ada", name, name)
        text = f"executable = short.sh\narguments = {name}\ntransfer_input_files = {name}\n"
        job = self.submit(text + "\n".join([f"environment = SECRET=of-{name}", *lines]))
        (self.home / name).unlink()  # so that only the servers have it
        self.acknowledged[job] = name
        return job

    def output_of(self, job):
        file = self.home / f"{self.acknowledged[job]}.out"
        return file.exists() and file.read_text().split()

    def count(self, file, job):
        return (self.home / file).exists() and (self.home / file).read_text().split().count(job)

    def start_lasting(self):
        saving = "checkpoint_exit_code = 85\ntransfer_checkpoint_files = state"
        job = self.submit(f"executable = lasting.sh\narguments = {self.home}\n{saving}")
        self.lasting.append(job)
        eventually(lambda: self.count("from-checkpoint", job))
        eventually(lambda: " bytes)" in self.ada("lull", "events", "--job", job))
        return job

    @contextmanager
    def submitting(self):
        """Keeps requests, uploads and results in flight. No submission may fail."""
        is_over, failures = threading.Event(), []

        def submit_until_over():
            while not is_over.wait(2 * self.chance.random()):
                try:
                    address = f"ada-{len(self.recipients)}@institute.test"
                    self.submit_short("notification = Complete", f"notify_user = {address}")
                    self.recipients.append(address)
                except AssertionError as failure:
                    failures.append(failure)

        (thread := threading.Thread(target=submit_until_over)).start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()
        assert not failures

    def kill(self, machine, service):
        eventually(lambda: processes.running(Folders(self.folder(machine))).get(service)).kill()

    # Each of these faults returns what mends it.

    def power_cut(self, old):
        self.lose_power(old)
        return partial(self.boot, old)

    def cable_cut(self, old):
        self.unplug(old)
        return partial(self.plug, old)

    def cut_from_the_other_two(self, old):
        """Its clients still reach it."""
        self.cut(old, self.witness, self.standby)
        return partial(self.mend, old)

    def standstill(self, old):
        """It wakes up believing that it is active."""
        self.unplug(old), self.signal_all(old, psutil.Process.suspend)
        return lambda: (self.plug(old), self.signal_all(old, psutil.Process.resume))

    def lost_with_its_disk(self, old):
        self.lose_power(old), shutil.rmtree(old.home)
        return lambda: (self.plug(old), self.add("standby", old, by=self.active))

    def lose_server(self, fault):
        self.wait_until_in_sync()
        old, new = self.active, self.standby
        lasting, held = self.start_lasting(), self.submit_short("hold = true")
        with self.submitting():
            time.sleep(1 + self.chance.random())  # so that the fault hits at any point
            began_s, mend = time.clock_gettime(time.CLOCK_BOOTTIME), fault(old)
            eventually(lambda: self.is_open(new))
            self.ada("condor_release", held)
            self.takeovers_s.append(float(eventually(lambda: self.output_of(held))[0]) - began_s)
            print(f"{fault.__name__}: a job has run after {self.takeovers_s[-1]:.1f} s", flush=True)
            self.login.run("condor_q", user="bob")
            mend()
            eventually(lambda: not self.is_open(old))
        assert self.active is new
        assert self.ada("condor_q", lasting, "-af", "NumJobStarts", "JobStatus") == "1 2\n"
        self.ada("condor_hold", lasting)
        eventually(lambda: not self.ada("condor_q", lasting, "-run", "-af", "ClusterId"))
        self.ada("condor_release", lasting)
        eventually(lambda: self.count("from-checkpoint", lasting) == 2)
        (self.home / f"over.{lasting}").touch()

    def check_results(self):
        jobs, active = sorted([*self.acknowledged, *self.lasting]), self.active
        eventually(lambda: not self.ada("condor_q", "-af", "ClusterId"))
        for job, name in self.acknowledged.items():
            assert self.output_of(job)[1:] == [name, f"of-{name}"]
        assert Counter((self.home / "from-scratch").read_text().split()) == Counter(self.lasting)
        history = active.run("condor_history", "-af", "ClusterId", "ExitCode", "NumJobStarts")
        expected = [f"{job[:-2]} 0 {1 + (job in self.lasting)}" for job in jobs]
        assert sorted(history.stdout.splitlines()) == sorted(expected)
        ends = partial(re.findall, r"(?m)^005 \(0*(\d+)\.")
        eventually(lambda: len(ends((self.home / "jobs.log").read_text())) >= len(jobs))
        assert sorted(f"{one}.0" for one in ends((self.home / "jobs.log").read_text())) == jobs
        # A lasting job has two attempts, and the work that its checkpoint kept is billed too.
        attempts = sorted(row["job"] for row in active.json("acct", "--jobs") if row["billed"])
        assert attempts == sorted(jobs + self.lasting)
        assert [total["jobs"] for total in active.json("acct")] == [len(jobs)]
        eventually(lambda: self.bills_on(self.standby) == self.bills_on(active))

        def in_pbs_files():
            days = (self.folder(active) / "server" / "accounting").glob("[0-9]*")
            return re.findall(r";E;(\d+)\[", "".join(day.read_text() for day in days))

        eventually(lambda: sorted(f"{one}.0" for one in in_pbs_files()) == attempts)

    def bills_on(self, machine):
        with reading(self.folder(machine) / "server" / "accounting.sqlite") as database:
            return database.execute("SELECT * FROM attempts").fetchall()

    def check_mail(self):
        """Only a message in flight may come twice, and has the same id then."""

        def recipients():
            messages = map(email.message_from_bytes, self.mails())
            return sorted({one["Message-ID"]: one["To"] for one in messages}.values())

        assert self.recipients
        eventually(lambda: {*recipients()} >= {*self.recipients})
        assert recipients() == sorted(self.recipients)
        print(
            f"{len(self.recipients)} mails, and {len(self.mails()) - len(self.recipients)} repeats"
        )

    def metric(self, name):
        url = self.active.json("info")["metrics_url"]
        authority = self.folder(self.active) / "server" / "authority.crt"
        text = self.active.run("curl", "--silent", "--noproxy", "*", "--cacert", authority, url)
        return float(re.search(rf"(?m)^{name} (.*)", text.stdout)[1])


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    folder = tmp_path_factory.mktemp("failover")
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_new_redis(folder, monkeypatch)
        use_small_snapshots(folder, monkeypatch, facts=10 if FAILOVERS == 1 else 100)
        with institute() as site, closing(Failovers(site)) as pool:
            try:
                pool.set_up()
                yield pool
            finally:
                for log in (*site.root.glob("*/*/*.log"), *site.root.rglob("logs/*.log")):
                    name = "-".join([log.relative_to(site.root).parts[1], log.name])
                    shutil.copy(log, folder / name)


def test_nothing_that_was_acknowledged_is_lost_with_a_server(pool):
    faults = [pool.cable_cut, pool.cut_from_the_other_two, pool.standstill, pool.power_cut] * 2
    faults = [*faults, pool.lost_with_its_disk] * FAILOVERS
    faults = [pool.power_cut, *faults[: FAILOVERS - 1]]
    pool.chance.shuffle(faults)
    for fault in faults:
        pool.lose_server(fault)
    pool.wait_until_in_sync()
    pool.check_results()
    pool.check_mail()
    times_s = pool.takeovers_s
    print(f"{len(times_s)} failovers and {len(pool.acknowledged)} short jobs")
    print(f"Takeovers: median {statistics.median(times_s):.1f} s, longest {max(times_s):.1f} s")


def test_the_standby_has_the_segments_and_lets_no_client_in(pool):
    active, standby = pool.active, pool.standby

    def segments(machine):
        return {path.name for path in (pool.folder(machine) / "server/archive").glob("*.segment")}

    eventually(lambda: segments(active) and segments(active) == segments(standby))
    bills = pool.bills_on(active)
    active.run("lull", "replay")
    assert pool.bills_on(active) == bills
    bobs = Token.decode(pool.bobs)
    for machine, answer in ((active, "PONG\n"), (standby, "")):
        there = Token(
            bobs.pool, pool.host(machine), bobs.port, bobs.principal, bobs.secret, bobs.authority
        )
        assert redis_cli(pool.login, there, "PING") == answer
    for machine in (active, standby, pool.witness):
        assert "in sync, and can take over" in machine.run("lull", "server", "status").stdout
    backup = standby.run("lull", "backup", "file.tar", status=1)
    assert "not the active one" in backup.stderr
    assert "this is the witness" in pool.witness.run("condor_q", status=1).stderr
    assert pool.metric("lull_standby_behind") == pool.metric("lull_witness_down") == 0


def test_a_token_from_before_the_standby_finds_the_active_server(pool):
    assert Token.decode(pool.bobs).servers == ()
    pool.login.run("lull", "login", pool.bobs, user="bob")  # it names only the first server
    pool.login.run("condor_q", user="bob")
    invitation = Token.decode(pool.active.json("machine", "add")["token"])
    assert sorted(invitation.servers) == sorted(map(pool.host, pool.servers))


@long_run
def test_a_standby_that_is_behind_is_not_promoted(pool):
    pool.wait_until_in_sync()
    active, standby = pool.active, pool.standby
    pool.cut(active, standby)
    job = pool.submit_short("hold = true")  # which only the active server has
    assert not pool.record.in_sync
    eventually(lambda: pool.metric("lull_standby_behind") == 1)
    assert "behind" in active.run("lull", "server", "status", status=1).stdout
    pool.lose_power(active), pool.mend(active)
    assert "no active server" in pool.login.run("condor_q", user="ada", status=1).stderr
    assert pool.active is active and not pool.is_open(standby)
    pool.boot(active)
    pool.wait_until_in_sync()
    pool.lose_server(pool.power_cut)
    pool.ada("condor_release", job)
    pool.wait_until_in_sync()
    pool.check_results()


@long_run
def test_a_server_that_comes_back_refuses_a_token_that_was_revoked_meanwhile(pool):
    pool.login.run("lull", "login", pool.active.json("user", "add", "cy")["token"], user="cy")
    pool.lose_server(pool.standstill)
    pool.login.run("condor_q", user="cy")
    pool.active.run("lull", "user", "revoke", "cy")
    pool.lose_server(pool.power_cut)
    assert "does not accept" in pool.login.run("condor_q", user="cy", status=1).stderr


@long_run
def test_lesser_faults_lose_nothing(pool):
    with pool.submitting():
        for service in (REDIS, GUARD, SCHEDULER):
            pool.wait_until_in_sync()
            pool.kill(pool.active, service)
            pool.submit_short()
        for service in (REDIS, GUARD):
            pool.wait_until_in_sync()
            pool.kill(pool.standby, service)
            pool.submit_short()
        pool.wait_until_in_sync()
        standby = pool.standby
        files = pool.folder(standby) / "server" / "files"
        standby.run("mount", "-t", "tmpfs", "-o", "ro", "full", files)
        pool.submit_short("hold = true")
        assert not pool.record.in_sync
        standby.run("umount", files)
        pool.wait_until_in_sync()
        pool.ada("condor_release", "ada")
        pool.lose_power(pool.witness), shutil.rmtree(pool.witness.home)
        active = next(filter(pool.is_open, pool.servers))
        pool.submit_short()
        pool.plug(pool.witness), pool.add("witness", pool.witness, by=active)
    pool.lose_server(pool.cable_cut)
    pool.wait_until_in_sync()
    pool.check_results()


@long_run
def test_a_new_authority_and_a_trimmed_log_reach_the_other_machines(pool):
    def files(name, machines):
        return {(pool.folder(one) / "server" / name).read_text() for one in machines}

    pool.wait_until_in_sync()
    active, everybody = pool.active, (*pool.servers, pool.witness)
    before = files("authority.crt", everybody)
    with (pool.folder(active) / "pool.conf").open("a") as config:
        config.write("LOG_RETENTION_DAYS = 0.000001\n")
    active.run("lull", "server", "change-authority")
    [after] = files("authority.crt", everybody)
    assert after not in before and not (pool.folder(pool.witness) / "server/authority.key").exists()
    eventually(lambda: Setup.read(pool.desktop.desktop_folder).token.authority == after)

    def fill_the_log():
        pool.ada("condor_submit", "-", stdin="executable = /bin/true\nqueue 40\n")
        eventually(lambda: not pool.ada("condor_q", "-af", "ClusterId"))
        return (pool.folder(active) / "server/archive/base").exists()

    eventually(fill_the_log)
    for fault in (pool.lost_with_its_disk, pool.power_cut):  # so a new standby takes over
        pool.lose_server(fault)
    pool.wait_until_in_sync()
    pool.login.run("lull", "login", pool.bobs, user="bob")
    pool.login.run("condor_q", user="bob")
    eventually(lambda: pool.bills_on(pool.active) == pool.bills_on(pool.standby) != [])


@long_run
def test_a_standby_goes_on_alone_when_told_that_both_others_are_lost(pool):
    pool.wait_until_in_sync()
    active, standby, job = pool.active, pool.standby, pool.submit_short("hold = true")
    pool.lose_power(pool.witness), pool.lose_power(active)
    assert "Stop it first" in standby.run("lull", "server", "alone", status=1).stderr
    standby.run("lull", "down")
    assert "--force" in standby.run("lull", "server", "alone", status=1).stderr
    standby.run("lull", "server", "alone", "--force")
    pool.start(standby)
    pool.ada("condor_release", job)
    eventually(lambda: pool.output_of(job))
