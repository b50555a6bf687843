"""Following a running job's output, and shells in it, on a personal pool."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.system.at_terminal import AtTerminal
from tests.system.gated import is_alive
from tests.system.site import command_line, contents
from tests.waiting import wait_until

DESKTOPS = {"desk1": "NUM_CPUS = 2\nMEMORY = 1024"}
BY_TRANSFER = "should_transfer_files = YES\noutput = out\nerror = err\nenvironment = COLOUR=teal"
WAITING = "until [ -e go ]; do sleep 0.1; done"


class Running:
    def __init__(self, site, script=WAITING, more=""):
        self.site = site
        site.write("job.sh", f"#!/bin/sh\n{script}\n")
        cluster = site.submit(f"executable = job.sh\n{BY_TRANSFER}\n{more}\nqueue")
        self.id = f"{cluster}.0"
        self.folder = site.folder / site.run("lull", "shell", "--wait", self.id, "pwd").stdout[:-1]

    def run(self, *command, **options):
        return self.site.run("lull", "shell", self.id, "--", *command, **options)

    def start(self, script):
        """Starts a command whose first line is the id of a process, and returns both."""
        client = self.site.start("lull", "shell", self.id, "--", "sh", "-c", script)
        return client, psutil.Process(int(client.stdout.readline()))

    def go(self):
        (self.folder / "go").touch()


@pytest.fixture
def job(shared):
    return Running(shared)


def helpers(site):
    children = psutil.Process(site.pid("worker")).children()
    return [child for child in children if "lull_workers.daemon.tunnel" in command_line(child)]


def test_a_command_has_the_jobs_folder_and_environment_and_streams_of_its_own(job):
    script = 'cat; echo "$COLOUR $LULL_JOB"; ls job.sh; echo oops >&2; exit 7'
    done = job.run("sh", "-c", script, stdin="given\n", status=7)
    assert (done.stdout, done.stderr) == (f"given\nteal {job.id}\njob.sh\n", "oops\n")
    assert job.run("printf", "%s|", "a b", "$HOME", "", "-x").stdout == "a b|$HOME||-x|"
    assert "job.sh" in job.run("sh", "-c", "cat /proc/$_CONDOR_JOB_PIDS/cmdline").stdout
    assert job.run("sh", "-c", "ls /proc/$$/fd").stdout.split() == ["0", "1", "2"]
    masks = job.run("grep", "-E", "Sig(Blk|Ign)", "/proc/self/status").stdout.split()[1::2]
    # No program can reset the signals that glibc keeps for itself, which make leaves ignored.
    settable = sum(1 << (number - 1) for number in signal.valid_signals())
    assert [int(mask, 16) & settable for mask in masks] == [0, 0]
    job.run("sh", "-c", "kill -SEGV $$", status=128 + signal.SIGSEGV)
    assert "cannot run nothing: No such file" in job.run("nothing", status=127).stderr
    assert "Permission denied" in job.run("/etc/passwd", status=126).stderr
    assert job.site.run("lull", "shell", job.id, stdin="echo $COLOUR").stdout == "teal\n"


def test_any_bytes_pass_both_ways_at_once_and_are_stored_nowhere(job):
    data = b"top secret" + os.urandom(20 * 2**20)
    with job.site.start("lull", "shell", job.id, "cat", stdin=subprocess.PIPE, text=False) as cat:
        assert cat.communicate(data, timeout=90) == (data, b"")
    assert job.run("echo", "top secret").stdout == "top secret\n"
    assert not [path for path, data in contents(job.site.home).items() if b"top secret" in data]
    assert job.run("head", "-c", 3, stdin="x" * 2**22).stdout == "xxx"


def test_condor_ssh_to_job_gives_its_words_to_a_shell(job):
    def ssh(*words, status=0):
        return job.site.run("condor_ssh_to_job", *words, status=status)

    assert ssh(job.id[:-2], "echo", "$COLOUR", "-n;", "exit 3", status=3).stdout == "teal -n\n"
    assert ssh("-shells", "/none,/bin/sh", "-x", job.id, "echo $0").stdout == "/bin/sh\n"
    assert ssh("-auto-retry", "-ssh", "ssh -t", job.id, "tty").stdout.startswith("/dev/pts/")
    assert "no ssh server" in ssh("-ssh", "sftp", job.id, status=1).stderr
    assert "X11" in ssh("-X", job.id, status=1).stderr


def test_a_shell_has_a_real_terminal(job):
    job.site.environ |= {"SHELL": "/bin/bash", "TERM": "vt100"}
    with AtTerminal(job.site, "lull", "shell", job.id) as user:
        assert user.answer("echo $COLOUR $TERM $(stty size)") == "teal vt100 24 80"
        user.resize(rows=50, columns=132)
        wait_until(lambda: user.answer("stty size") == "50 132")
        user.type("sh -c 'echo pid $$; exec sleep 600'\r")
        sleep = psutil.Process(int(user.shows(r"pid (\d+)\s")[1]))
        user.type("\x1a")
        user.shows("Stopped")
        user.type("fg\r")
        wait_until(lambda: sleep.status() != psutil.STATUS_STOPPED)
        user.type("\x03")
        user.shows(r"\^C")
        assert user.answer("echo $?") == "130"
        user.type("exit 5\r")
        assert user.status() == 5 and user.has_usual_mode()


def test_a_shell_is_frozen_with_the_job_and_says_so(job):
    with AtTerminal(job.site, "lull", "shell", job.id) as user:
        assert user.answer("echo ready") == "ready"
        job.site.run("lull", "owner", "pause")
        try:
            user.shows(f"job {job.id} is frozen on desk1")
            user.type("touch typed\r")
            with job.site.start("lull", "shell", job.id, "touch", "late") as late:
                assert "is frozen" in late.stderr.readline()
                job.site.run("lull", "logs", job.id)  # which needs nothing of the job
                with AtTerminal(job.site, "lull", "shell", job.id) as impatient:
                    impatient.shows("To leave: Enter and ~.")
                    impatient.type("\r~.")
                    assert impatient.status() == 130 and impatient.has_usual_mode()
                with job.site.start("lull", "shell", job.id, "touch", "cancelled") as cancelled:
                    assert "is frozen" in cancelled.stderr.readline()
                    cancelled.kill()
                wait_until(lambda: len(helpers(job.site)) == 2)
                assert not {"typed", "late"} & {*os.listdir(job.folder)}
                job.site.run("lull", "owner", "resume")
                assert late.wait(60) == 0
        finally:
            job.site.run("lull", "owner", "resume")
        user.shows("runs again")
        assert user.answer("echo $(ls late typed cancel* 2>&-)") == "late typed"


def test_nothing_outlasts_the_command_the_client_or_the_job(job):
    stubborn = "(trap '' HUP TERM; setsid sh -c 'echo $$; exec sleep 600' &); "
    client, left = job.start(stubborn + "until [ -e exit ]; do sleep 0.1; done; rm exit")
    (job.folder / "exit").touch()
    assert client.communicate(timeout=60) and client.returncode == 0 and not is_alive(left)

    client, left = job.start(stubborn + "sleep 600")
    client.kill()
    client.communicate()
    wait_until(lambda: not is_alive(left) and not helpers(job.site))

    client, left = job.start(stubborn + "sleep 600")
    job.go()
    assert "it has stopped" in client.communicate(timeout=60)[1] and client.returncode == 1
    job.site.run("lull", "wait", job.id)
    assert not is_alive(left) and not [*job.site.home.rglob(f"{job.id}-*.sock")]
    wait_until(lambda: not helpers(job.site))
    assert "is completed, so there is nothing" in job.run("true", status=1).stderr


def test_a_command_counts_towards_the_jobs_memory(shared):
    job = Running(shared, more="request_memory = 64")
    greedy = "import time; held = b'x' * 200 * 2**20; time.sleep(600)"
    shared.start("lull", "shell", job.id, "--", sys.executable, "-c", greedy).communicate(
        timeout=90
    )
    wait_until(lambda: shared.run("condor_q", job.id, "-af", "HoldReasonCode").stdout == "34\n")


def test_a_job_that_has_cleared_its_environment_or_saves_itself_can_be_entered(shared):
    cleared = Running(shared, "cd /; exec env -i sleep 600")
    assert cleared.run("printenv", "COLOUR").stdout == "teal\n"
    assert (cleared.folder / "job.sh").exists()
    saving = Running(shared, more="checkpoint_exit_code = 85")
    assert saving.run("printenv", "LULL_JOB").stdout == f"{saving.id}\n"


def test_a_command_has_the_cpus_of_a_pinned_jobs_first_task(shared):
    cpu = max(os.sched_getaffinity(0))
    job = Running(shared, more=f"ntasks = 1\ncpu_bind = map_cpu:{cpu}")
    said = job.run("sh", "-c", "echo $SLURM_PROCID; grep Cpus_allowed_list /proc/$$/status")
    assert said.stdout.split() == ["0", "Cpus_allowed_list:", str(cpu)]


def test_a_local_universe_job_can_be_entered(shared):
    cluster = shared.submit("universe = local\nexecutable = /bin/sleep\narguments = 600\nqueue")
    assert shared.run("lull", "shell", "--wait", cluster, "pwd").stdout == f"{shared.folder}\n"


def test_a_job_takes_only_so_many_at_once(job):
    clients = [
        job.site.start("lull", "shell", job.id, "--", "sh", "-c", f"echo; {WAITING}")
        for _ in range(8)
    ]
    assert all(client.stdout.readline() for client in clients)
    assert "8 shells and followers already" in job.run("true", status=1).stderr
    for client in clients:
        client.kill()
        client.communicate()


def test_a_shell_outlasts_a_restart_of_the_worker(job):
    with AtTerminal(job.site, "lull", "shell", job.id) as user:
        pid, worker = user.answer("echo $$"), job.site.pid("worker")
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: job.site.pid("worker") not in (None, worker))
        assert user.answer("echo $$") == pid
    assert job.run("echo", "again").stdout == "again\n"


def test_the_output_of_a_job_by_transfer_is_shown_while_it_runs(shared):
    script = f"seq 1000; echo oops >&2; echo other > table; touch ready; {WAITING}; echo last"
    job, counted = Running(shared, script), "".join(f"{n + 1}\n" for n in range(1000))
    wait_until((job.folder / "ready").exists)
    both = shared.run("lull", "logs", "--both", job.id)
    assert (both.stdout, both.stderr) == (counted, "oops\n")
    assert json.loads(shared.run("lull", "logs", "--json", job.id).stdout)["output"] == counted

    def tail(*words, status=0):
        return shared.run("condor_tail", *words, status=status)

    assert tail(job.id).stdout == counted[-1024:]
    assert tail("-maxbytes", 5, job.id, "table").stdout == "1000\nther\n"
    assert tail("-no-stdout", job.id, "table").stdout == "other\n"
    assert tail("-stderr", job.id).stdout == "oops\n"
    assert "No such file" in tail("-no-stdout", job.id, "none", status=1).stderr
    assert "not a plain file" in tail("-no-stdout", job.id, "/dev/zero", status=1).stderr
    with shared.start("condor_tail", "-f", "-maxbytes", 5, job.id) as follower:
        assert follower.stdout.readline() == "1000\n"
        job.go()
        assert follower.communicate(timeout=60) == ("last\n", "") and follower.returncode == 0


def test_following_goes_on_through_an_eviction_and_a_restart_of_the_web_service(shared):
    script = (
        f'echo "began $$"; until [ -e more ]; do sleep 0.1; done; echo more; {WAITING}; seq 50000'
    )
    job = Running(shared, script)
    with shared.start("lull", "logs", "-f", job.id) as follower:
        first = follower.stdout.readline()
        os.kill(shared.pid("web"), signal.SIGKILL)
        (job.folder / "more").touch()
        assert follower.stdout.readline() == "more\n"
        shared.run("condor_vacate_job", job.id)
        second = follower.stdout.readline()
        assert second.startswith("began") and second != first
        shared.start("lull", "shell", job.id, "touch", "more", "go").communicate(timeout=60)
        rest = follower.stdout.read()
        assert rest.split() == ["more", *map(str, range(1, 50001))] and follower.wait(60) == 0


def test_a_job_that_is_not_running_is_refused(shared):
    held = shared.submit("executable = /bin/true\nhold = true\nqueue")
    for words in (("lull", "shell"), ("lull", "shell", "--wait"), ("condor_ssh_to_job",)):
        assert f"job {held}.0 is held" in shared.run(*words, held, status=1).stderr
        assert "there is no job 999.0" in shared.run(*words, 999, status=1).stderr
