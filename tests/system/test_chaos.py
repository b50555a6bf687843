"""Jobs run on three desktops over TLS, while every part and every link fails in turn.

`make chaos` runs it with more jobs and rounds. CHAOS_SEED repeats an order of the faults.
"""

import os
import random
import signal
from collections import Counter
from functools import partial
from itertools import pairwise

import pytest

from lull.local import processes
from lull.local.plan import Folders
from lull_events.access import Token
from lull_services.folder import ServerFolder
from tests.system.institute import institute, redis_cli
from tests.waiting import wait_until

ROUNDS = int(os.environ.get("CHAOS_ROUNDS", 1))
JOBS_PER_FAULT = int(os.environ.get("CHAOS_JOBS", 20))
SEED = int(os.environ.get("CHAOS_SEED", 1))
PATIENCE_S = 180

# Every run notes when it computes. The first few of a cluster last until their fault is over.
JOB = """#!/bin/sh
while :; do
  echo "$LULL_JOB $LULL_MACHINE-$$ $(date +%s.%N)" >> beats
  [ "${LULL_JOB#*.}" -ge 5 ] || [ -e "over.${LULL_JOB%.*}" ] && exit 0
  sleep 0.2
done
"""


class Chaos:
    def __init__(self, site):
        self.site = site
        self.folders = Folders(site.server.home / "named" / "lull")
        self.login = site.plug_in("login")
        self.desktops = [site.plug_in(f"desk{n}") for n in (1, 2, 3)]
        invitation = site.invite()
        self.login.join(invitation, "--submit-only")
        for desktop in self.desktops:
            desktop.join(invitation)
        site.wait_for(*self.desktops)

    def submit(self):
        text = f"executable = job.sh\nlog = jobs.log\nqueue {JOBS_PER_FAULT}\n"
        file = self.site.write("ada", "job.sub", text)
        return self.login.run("condor_submit", "-terse", file, user="ada").stdout.partition(".")[0]

    def queued(self, *words):
        return self.site.server.run("condor_q", "-all", *words, status=None)

    def hosts_of(self, cluster):
        found = self.queued(cluster, "-constraint", "ProcId < 5", "-run", "-af", "RemoteHost")
        return {host.partition("@")[2] for host in found.stdout.split()}

    def kill(self, role, desktop):
        def find():
            running = processes.running(self.folders)
            return next((running[part] for part in running if part.role == role), None)

        (victim := wait_until(find, PATIENCE_S)).kill()
        wait_until(lambda: find() not in (None, victim), PATIENCE_S)

    def kill_worker(self, desktop):
        desktop.worker.kill()
        desktop.worker.wait()
        desktop.start_worker()

    def loses_its_lease(self, desktop):
        """A condition that holds once that has happened again."""
        said = f"the lease on {desktop.name} ran out"

        def times():
            return self.site.server.run("lull", "events").stdout.count(said)

        before = times()
        return lambda: times() > before

    def unplug(self, broken, mended, desktop):
        link = partial(self.site.server.run, "ip", "link", "set", "dev", desktop.name)
        is_over = self.loses_its_lease(desktop)
        link(*broken)
        wait_until(is_over, PATIENCE_S)
        link(*mended)

    def stop_worker(self, desktop):
        is_over = self.loses_its_lease(desktop)
        desktop.worker.send_signal(signal.SIGSTOP)
        try:
            wait_until(is_over, PATIENCE_S)
        finally:
            desktop.worker.send_signal(signal.SIGCONT)

    def fill_redis(self, desktop):
        token = Token.decode(ServerFolder(self.folders.server).token_file.read_text())
        redis = partial(redis_cli, self.site.server, token)
        limit = redis("CONFIG", "GET", "maxmemory").split()[1]
        redis("CONFIG", "RESETSTAT"), redis("CONFIG", "SET", "maxmemory", 1)
        wait_until(lambda: "errorstat_OOM" in redis("INFO", "errorstats"), PATIENCE_S)
        redis("CONFIG", "SET", "maxmemory", limit)

    def faults(self):
        return [
            *(partial(self.kill, role) for role in ("scheduler", "redis", "projections")),
            self.kill_worker,
            self.stop_worker,
            partial(self.unplug, ["down"], ["up"]),
            partial(self.unplug, ["nomaster"], ["master", "lan"]),  # packets vanish
            self.fill_redis,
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
    chance, clusters = random.Random(SEED), []
    with institute() as site:
        site.found("JOB_LEASE_DURATION = 6\n")
        chaos, home = Chaos(site), site.home_of("ada")
        site.write("ada", "job.sh", JOB)
        faults = chaos.faults() * ROUNDS
        chance.shuffle(faults)
        for fault in faults:
            clusters.append(cluster := chaos.submit())
            busy = wait_until(partial(chaos.hosts_of, cluster), PATIENCE_S)
            fault(chance.choice([one for one in chaos.desktops if one.name in busy]))
            (home / f"over.{cluster}").touch()
            wait_until(lambda: chaos.queued("-totals").returncode == 0, PATIENCE_S)
        chaos.login.run("condor_wait", "jobs.log", user="ada")

        jobs = [f"{cluster}.{proc}" for cluster in clusters for proc in range(JOBS_PER_FAULT)]
        history = site.server.run("condor_history", "-af", "ClusterId", "ProcId", "ExitCode")
        assert Counter(history.stdout.splitlines()) == {f"{j.replace('.', ' ')} 0": 1 for j in jobs}
        assert (home / "jobs.log").read_text().count("Job terminated") == len(jobs)
        beats = (home / "beats").read_text()
        assert {line.split()[0] for line in beats.splitlines()} == set(jobs)
        assert overlaps(beats) == []
        attempts = site.server.json("acct", "--jobs")
        assert sorted(row["job"] for row in attempts if row["billed"]) == sorted(jobs)
        (total,) = site.server.json("acct")
        assert (total["jobs"], total["wall_s"]) == (len(jobs), sum(r["wall_s"] for r in attempts))
