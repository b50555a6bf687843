"""Jobs run on three desktops over TLS, while each part, link, disk and clock fails in turn.

`make chaos` runs it with more jobs and rounds. CHAOS_SEED repeats an order of the faults.
"""

import os
import random
import re
import signal
import time
from collections import Counter
from functools import partial
from itertools import pairwise

import pytest

from lull.admin.pool import processes
from lull.admin.pool.layout import REDIS, Folders
from lull_events.model.access import Token
from lull_services.storage.folder import ServerFolder
from tests.system.institute import institute, redis_cli
from tests.waiting import wait_until

ROUNDS = int(os.environ.get("CHAOS_ROUNDS", 1))
JOBS_PER_FAULT = int(os.environ.get("CHAOS_JOBS", 50))
SEED = int(os.environ.get("CHAOS_SEED", 1))
PATIENCE_S = 180
MONTH_S = 30 * 24 * 3600

# Every run notes when it computes. All but the short ones last until their fault is over.
JOB = """#!/bin/sh
while :; do
  read -r now _ < /proc/uptime
  echo "$LULL_JOB $LULL_MACHINE-$$ $now" >> beats
  [ "$1" = short ] || [ -e "over.${LULL_JOB%.*}" ] && exit 0
  sleep 0.2
done
"""


def eventually(condition):
    return wait_until(condition, PATIENCE_S)


class Chaos:
    def __init__(self, site):
        self.site = site
        self.folders = Folders(site.pool_folder)
        self.login = site.plug_in("login")
        self.desktops = [site.plug_in(f"desk{n}") for n in (1, 2, 3)]
        self.jobs = []
        invitation = site.invite()
        self.login.join(invitation, "--submit-only")
        for desktop in self.desktops:
            desktop.use_own_disk_and_clock()
            desktop.join(invitation)
        site.wait_for(self.login, *self.desktops)

    def submit(self, count, more=""):
        text = f"executable = job.sh\nlog = jobs.log\nrequest_disk = 0\n{more}\nqueue {count}\n"
        file = self.site.write("ada", "job.sub", text)
        said = self.login.run("condor_submit", "-terse", file, user="ada").stdout
        self.cluster = said.partition(".")[0]
        self.jobs += [f"{self.cluster}.{proc}" for proc in range(count)]

    def submit_short_jobs(self):
        """They use the slot that is left, and this returns the desktop that has some queued."""
        lasting, is_queued = self.cluster, self.happens("job.queued_ahead")
        self.submit(JOBS_PER_FAULT, "arguments = short")
        while not is_queued() and self.queued(self.cluster, "-af", "ProcId").stdout:
            pass
        self.cluster = lasting
        hosts = (
            re.findall(r"job\.queued_ahead .* on (desk\d)", self.events()) if is_queued() else []
        )
        return next((one for one in self.desktops if one.name in hosts[-1:]), None)

    def let_finish(self):
        (self.site.home_of("ada") / f"over.{self.cluster}").touch()

    def events(self):
        return self.site.server.run("lull", "events").stdout

    def queued(self, *words):
        return self.site.server.run("condor_q", "-all", *words, status=None)

    def server_answers(self):
        """Whether both the queue view and the scheduler are back."""
        commands = (("condor_q", "-all", "-totals"), ("lull", "share"))
        return all(self.site.server.run(*one, status=None).returncode == 0 for one in commands)

    def hosts_of(self, cluster):
        lasting = "NumJobStarts > 0"  # a desktop may still decline a mere match
        found = self.queued(cluster, "-constraint", lasting, "-run", "-af", "RemoteHost")
        return {host.partition("@")[2] for host in found.stdout.split()}

    def kill(self, role, desktop):
        def find():
            running = processes.running(self.folders)
            return next((running[part] for part in running if part.role == role), None)

        (victim := eventually(find)).kill()
        eventually(lambda: find() not in (None, victim))

    def kill_worker(self, desktop):
        desktop.worker.kill()
        desktop.worker.wait()
        desktop.start_worker()

    def loses_its_lease(self, desktop):
        return self.happens(f"the lease on {desktop.name} ran out")

    def happens(self, said):
        """A condition that holds once the events have that text one more time than now."""
        before = self.events().count(said)
        return lambda: self.events().count(said) > before

    def unplug(self, broken, mended, desktop):
        link = partial(self.site.server.run, "ip", "link", "set", "dev", desktop.name)
        is_over = self.loses_its_lease(desktop)
        link(*broken)
        eventually(is_over)
        link(*mended)

    def stop_worker(self, desktop):
        is_over = self.loses_its_lease(desktop)
        desktop.worker.send_signal(signal.SIGSTOP)
        try:
            eventually(is_over)
        finally:
            desktop.worker.send_signal(signal.SIGCONT)

    def fill_redis(self, desktop):
        file = self.site.server.from_outside(ServerFolder(self.folders.server).token_file)
        redis = partial(redis_cli, self.site.server, Token.decode(file.read_text()))
        limit = redis("CONFIG", "GET", "maxmemory").split()[1]
        redis("CONFIG", "RESETSTAT"), redis("CONFIG", "SET", "maxmemory", 1)
        eventually(lambda: "errorstat_OOM" in redis("INFO", "errorstats"))
        redis("CONFIG", "SET", "maxmemory", limit)

    def fill_servers_disk(self, desktop):
        """Redis ends rather than acknowledge what it cannot store, and is started again."""
        self.site.server.fill_disk()
        self.kill("projections", desktop), self.kill("scheduler", desktop)
        self.let_finish()  # so that there is something to store
        for _ in range(2):
            self.site.server.fill_disk()  # SQLite may have given some back
            redis = wait_until(lambda: processes.running(self.folders).get(REDIS), PATIENCE_S)
            eventually(lambda redis=redis: not processes.is_alive(redis))
        self.site.server.free_disk()

    def fill_desktops_disk(self, desktop):
        """Its worker has to start on it, its jobs end, and it is offered more."""
        journals = desktop.from_outside(desktop.desktop_folder / "attempts")
        desktop.fill_disk()
        self.kill_worker(desktop)
        self.let_finish()
        eventually(lambda: not self.queued("-af", "ProcId").stdout)
        eventually(lambda: not os.listdir(journals))
        desktop.fill_disk()  # they have left room for the next ones
        has_declined = self.happens("No space left on device")
        self.submit(12)
        eventually(has_declined)
        desktop.free_disk()

    def jump_clock(self, machine):
        def timers():
            ads = self.site.listed().values()
            return {ad["Machine"]: (ad["LastHeardFrom"], ad["KeyboardIdle"]) for ad in ads}

        def all_are_heard_anew():
            first = timers()
            eventually(lambda: not {*first.values()} & {*timers().values()})

        is_disturbed = [self.happens(said) for said in ("ran out", "silent for")]
        before, began_s = timers(), time.monotonic()
        for ahead_s in (MONTH_S, 0):
            machine.set_clock(ahead_s)
            assert abs(int(machine.run("date", "+%s").stdout) - time.time() - ahead_s) < PATIENCE_S
            all_are_heard_anew()
            for name, (_, idle_s) in timers().items():
                assert -5 < idle_s - before[name][1] < time.monotonic() - began_s + 5
        assert not any(happened() for happened in is_disturbed)

    def faults(self):
        return [
            *(partial(self.kill, role) for role in ("scheduler", "redis", "projections")),
            self.kill_worker,
            self.stop_worker,
            partial(self.unplug, ["down"], ["up"]),
            partial(self.unplug, ["nomaster"], ["master", "lan"]),  # packets vanish
            self.fill_redis,
            self.fill_servers_disk,
            self.fill_desktops_disk,
            self.jump_clock,
            lambda desktop: self.jump_clock(self.site.server),
        ]


def overlaps(beats):
    """The jobs of which one run went on for over a second after the next had begun."""
    runs = {}
    for job, run, at in map(str.split, beats.splitlines()):
        runs.setdefault(job, {}).setdefault(run, []).append(float(at))
    spans = {job: sorted((min(t), max(t)) for t in own.values()) for job, own in runs.items()}
    return [job for job in spans if any(a[1] > b[0] + 1 for a, b in pairwise(spans[job]))]


def test_runs_that_overlap_are_noticed():
    assert overlaps("1.0 a 1\n1.0 b 2\n1.0 a 3.5\n1.1 a 1\n1.1 b 2\n1.1 a 2.5\n") == ["1.0"]


@pytest.mark.timeout(900 * ROUNDS)
def test_every_acknowledged_job_has_one_result_whatever_fails():
    chance, began_s = random.Random(SEED), time.monotonic()
    with institute() as site:
        site.server.use_own_disk_and_clock()
        site.start_server("JOB_LEASE_DURATION = 6\n")
        chaos, home = Chaos(site), site.home_of("ada")
        site.write("ada", "job.sh", JOB)
        faults = chaos.faults() * ROUNDS
        chance.shuffle(faults)
        for fault in faults:
            chaos.submit(5)
            busy = eventually(partial(chaos.hosts_of, chaos.cluster))
            victim = chance.choice([one for one in chaos.desktops if one.name in busy])
            fault(chaos.submit_short_jobs() or victim)
            chaos.let_finish()
            eventually(chaos.server_answers)
            # A desktop whose lease has run out is rightly not listed until it has called again.
            eventually(lambda: {one.name for one in chaos.desktops} <= site.listed().keys())
        chaos.login.run("condor_wait", "jobs.log", user="ada")

        jobs = chaos.jobs
        # condor_wait also returns if the log lags, as it does while another machine takes it over.
        eventually(lambda: (home / "jobs.log").read_text().count("Job terminated") >= len(jobs))
        history = site.server.run("condor_history", "-af", "ClusterId", "ProcId", "ExitCode")
        assert Counter(history.stdout.splitlines()) == {f"{j.replace('.', ' ')} 0": 1 for j in jobs}
        assert (home / "jobs.log").read_text().count("Job terminated") == len(jobs)
        beats = (home / "beats").read_text()
        assert {line.split()[0] for line in beats.splitlines()} == set(jobs)
        assert overlaps(beats) == []
        assert "job.queued_ahead" in chaos.events()
        attempts = site.server.json("acct", "--jobs")
        assert sorted(row["job"] for row in attempts if row["billed"]) == sorted(jobs)
        (total,) = site.server.json("acct")
        assert (total["jobs"], total["wall_s"]) == (len(jobs), sum(r["wall_s"] for r in attempts))
        most_s = (time.monotonic() - began_s) * 2 * len(chaos.desktops)
        times = site.server.run("condor_history", "-af", "RemoteWallClockTime").stdout.split()
        (share,) = site.server.json("share")["users"]
        for charged_s in (total["wall_s"], sum(map(float, times)), share["cpu_hours"] * 3600):
            assert 0 < charged_s < most_s
