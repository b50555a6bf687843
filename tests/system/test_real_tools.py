"""Snakemake, Toil, law and a replay of Nextflow, on a desktop whose owner comes and goes.

Each runs the steps a and b, and then c, which joins their results.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import threading

import pytest

from tests.system.test_owner import GIVING_WAY, typing
from tests.tool_venvs import PINS, programs_of
from tests.waiting import wait_until
from tests.workers.terminal import Terminal

pytestmark = pytest.mark.timeout(600)

# A step notes its start, waits for the test, and prints its name and its inputs.
STEP = """#!/bin/sh
echo $1 >> {folder}/started
until [ -e {folder}/go ]; do sleep 0.1; done
echo $1; shift; cat "$@" < /dev/null
"""
# Toil always listens on every address for its jobs' messages, and finds its own by connecting
# to one outside. This keeps every tool and every job that inherits it on loopback.
ON_LOOPBACK = """
import socket, sys

OWN = ("127.0.0.1", "::1", "localhost", socket.gethostname())

def check(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else "localhost"
    else:
        host = arguments[0] if event == "socket.getaddrinfo" else "localhost"
    if host not in OWN:
        raise OSError(f"{host} is not on loopback")

def bind(self, address, bind=socket.socket.bind):
    is_any = isinstance(address, tuple) and address[0] in ("", "0.0.0.0")
    bind(self, ("127.0.0.1", address[1]) if is_any else address)

sys.addaudithook(check)
socket.socket.bind = bind
"""


@pytest.fixture(scope="module")
def desktop(module_site):
    """The owner's terminal."""
    with contextlib.closing(Terminal(module_site.folder / "tty")) as terminal:
        watched = f"OWNER_SOURCES = terminal:{module_site.folder}/tty\n"
        module_site.up(desk1=f"NUM_CPUS = 2\nMEMORY = 4000\n{watched}{GIVING_WAY}")
        module_site.customize_python(ON_LOOPBACK)
        yield terminal


class Pipeline:
    """A tool at work in a folder of its own."""

    def __init__(self, site, pool, folder):
        self.site, self.pool, self.folder = site, pool, folder
        self.step = site.write(folder / "step", STEP.format(folder=folder))
        self.earlier = {job.id for job in pool.history()}

    def started(self):
        with contextlib.suppress(FileNotFoundError):
            return (self.folder / "started").read_text().split()

    def jobs(self):
        return [job for job in self.pool.history() if job.id not in self.earlier]

    def wait_for(self, condition):
        wait_until(lambda: condition() or self.has_ended(), timeout_s=180)
        assert condition(), self.said()

    def said(self):
        return (self.folder / "said").read_text()[-6000:]


class Program(Pipeline):
    """A real tool, in a venv of its own."""

    def variables(self):
        return {}

    def start(self, *command):
        path = f"{programs_of(self.tool)}{os.pathsep}{self.site.environ['PATH']}"
        own = {"PATH": path, "HOME": str(self.folder), "STEP": str(self.step), **self.variables()}
        with (self.folder / "said").open("a") as said:
            options = {"stdout": said, "stderr": said, "cwd": self.folder}
            return self.site.start(*command, env=self.site.environ | own, **options)

    def __enter__(self):
        shutil.copytree(PINS / self.tool, self.folder, dirs_exist_ok=True)
        self.process = self.start(*self.command())
        return self

    def __exit__(self, *failure):
        self.process.kill()
        self.process.wait()

    def has_ended(self):
        return self.process.poll() is not None

    def has_succeeded(self):
        return self.process.poll() == 0

    def cancel(self):
        self.process.send_signal(signal.SIGINT)


class Snakemake(Program):
    tool = "snakemake"

    def command(self):
        words = "lull compat -- snakemake --executor htcondor --jobs 2"
        return *words.split(), "--seconds-between-status-checks", 1, "--config", f"step={self.step}"


class SnakemakeByTransfer(Snakemake):
    def command(self):
        return *super().command(), "--shared-fs-usage", "none"


class Toil(Program):
    tool = "toil"

    def variables(self):
        return {"TOIL_HISTORY": "False"}

    def command(self):
        words = """lull compat -- python pipeline.py file:store --batchSystem htcondor
            --retryCount 0 --statePollingWait 1 --defaultMemory 500M --defaultDisk 50M
            --publishWorkflowMetrics no"""
        return *words.split(), "--batchLogsDir", self.folder, "--workDir", self.folder


class Law(Program):
    tool = "law"

    def variables(self):
        return {"PYTHONPATH": f"{self.site.environ['PYTHONPATH']}{os.pathsep}{self.folder}"}

    def command(self):
        return "law", "run", "pipeline.Last", "--local-scheduler"

    def cancel(self):
        """law leaves its jobs running, to take them up again later, until it is told otherwise."""
        self.wait_for(lambda: "submitted 2 htcondor job" in self.said())
        super().cancel()
        self.process.wait(60)
        command = ("law", "run", "pipeline.First", "--local-scheduler", "--cancel-jobs")
        assert self.start(*command).wait(90) == 0, self.said()


class Nextflow(Pipeline):
    """Sends what Nextflow's CondorExecutor sends, and reads the answers as it does."""

    DIRECTIVES = """universe = vanilla
executable = .command.run
log = .command.log
getenv = true
request_memory = 200 MB
request_disk = 1 GB
periodic_remove = (RemoteWallClockTime - CumulativeSuspensionTime) > 3600
queue
"""

    def __enter__(self):
        self.ids, self.failure = {}, "it has not ended"
        self.is_cancelled = threading.Event()
        self.thread = threading.Thread(target=self.run)
        self.thread.start()
        return self

    def __exit__(self, *failure):
        self.is_cancelled.set()
        self.thread.join()

    def submit(self, name, *inputs):
        script = f"{self.step} {name} {' '.join(inputs)} > ../{name}.txt; echo $? > .exitcode"
        self.site.write(self.folder / name / ".command.run", f"#!/bin/bash\n{script}\n")
        more = "request_cpus = 2\nmachine_count = 1\n" * (name == "c")
        self.site.write(self.folder / name / ".command.condor", more + self.DIRECTIVES)
        command = ("condor_submit", "--terse", ".command.condor")
        with self.site.start(*command, cwd=self.folder / name, stderr=subprocess.STDOUT) as sent:
            self.ids[name] = sent.communicate()[0].replace("-", " ").split()[0]

    def poll(self):
        lines = self.site.run("condor_q", "-nobatch").stdout.splitlines()
        rows = lines[next(n for n, line in enumerate(lines) if line.startswith(" ID ")) + 1 :]
        return {row.split()[0]: row.split()[5] for row in rows[: rows.index("")]}

    def run(self):
        for names, inputs in (("ab", ()), ("c", ("../a.txt", "../b.txt"))):
            for name in names:
                self.submit(name, *inputs)
            while not self.is_cancelled.wait(0.5):
                listed = self.poll()
                unfinished = [n for n in names if not (self.folder / n / ".exitcode").exists()]
                if not unfinished:
                    break
                if unknown := [n for n in unfinished if listed.get(self.ids[n]) not in ("I", "R")]:
                    self.failure = f"{unknown} have failed: {listed}"
                    return
            else:
                self.site.run("condor_rm", *self.ids.values())
                return
        self.failure = None

    def has_ended(self):
        return not self.thread.is_alive()

    def has_succeeded(self):
        return self.failure is None

    def cancel(self):
        self.is_cancelled.set()

    def said(self):
        return self.failure


@pytest.fixture
def started(request, desktop, module_site, monkeypatch, tmp_path):
    """A pipeline whose first two steps are running."""
    try:
        with request.param(module_site, module_site.connect(monkeypatch), tmp_path) as pipeline:
            pipeline.wait_for(lambda: len(pipeline.started() or ()) == 2)
            yield pipeline
    finally:
        module_site.empty_queue()


@pytest.mark.parametrize(
    "started", [Snakemake, SnakemakeByTransfer, Toil, Law, Nextflow], indirect=True
)
def test_every_step_runs_once_though_the_owner_comes_and_goes(started, desktop):
    def frozen_for(seconds):
        """Long enough for the tool to ask how its jobs are doing."""
        jobs = [job for job in started.pool.queue() if job.status == "suspended"]
        return len(jobs) == 2 and all(
            j["ServerTime"] - j["LastSuspensionTime"] > seconds for j in jobs
        )

    with typing(desktop):
        started.wait_for(lambda: frozen_for(3))
        (started.folder / "go").touch()
    started.wait_for(started.has_succeeded)
    assert sorted(started.started()) == ["a", "b", "c"]
    assert (started.folder / "c.txt").read_text() == "c\na\nb\n"
    started.site.wait_for_empty_queue()
    assert {(job.exit_code, job["NumJobStarts"]) for job in started.jobs()} == {(0, 1)}
    if isinstance(started, SnakemakeByTransfer):
        venvs = {job["SoftwareEnvironment"] for job in started.jobs()}
        assert venvs == {str(programs_of("snakemake").parent)}


@pytest.mark.parametrize("started", [Snakemake, Toil, Law, Nextflow], indirect=True)
def test_cancelling_leaves_no_job(started):
    started.cancel()
    started.wait_for(started.has_ended)
    started.site.wait_for_empty_queue()
    assert [job.status for job in started.jobs()].count("removed") == 2, started.said()
    assert sorted(started.started()) == ["a", "b"]
