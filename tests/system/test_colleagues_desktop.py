"""What a shared pool's desktop does for, and tells to, users who are not its owner."""

import json
import os
import tempfile
import time

import psutil
import pytest

from lull_events.model import coarse, keys
from lull_events.model.access import Token
from tests.system.institute import USERS, institute, redis_cli
from tests.waiting import wait_until
from tests.workers.terminal import Terminal

# It tells where and as which process it runs, and ends when the test makes the file `go`.
WAITING = "#!/bin/sh\necho $(hostname) $$ >> runs\nuntil [ -e go ]; do sleep 0.1; done\n"


@pytest.fixture(scope="module")
def site():
    """`adas` names its owner. `bobs` names his too, and has a terminal. `far` shares no files."""
    with institute() as site:
        site.start_server(f"UID_DOMAIN = institute\nMEMORY = 300\nPBS_ACCT_DIR = {site.root}/pbs\n")
        site.adas, site.bobs, site.far = map(site.plug_in, ("adas", "bobs", "far"))
        site.terminal = Terminal(site.root / "terminal")
        configs = {
            site.adas: "OWNER_ACCOUNTS = ada",
            site.bobs: f"OWNER_ACCOUNTS = bob\nOWNER_SOURCES = terminal:{site.root}/terminal\n"
            "START = KeyboardIdle > 1\nSUSPEND = KeyboardIdle < 1",
            site.far: "FILESYSTEM_DOMAIN = far",
        }
        for machine, text in configs.items():
            (config := machine.folder / "own.conf").write_text(text + "\n")
            machine.join(site.invite(), "--config", config)
        site.wait_for(*configs)
        yield site
        site.terminal.close()


@pytest.fixture(autouse=True)
def afresh(site):
    yield
    for machine in (site.adas, site.bobs):
        machine.run("lull", "owner", "resume")
    for user in USERS:
        for path in site.home_of(user).glob("[!.]*"):
            path.unlink(missing_ok=True)


def pause(*machines):
    for machine in machines:
        machine.run("lull", "owner", "pause")


def begin(site, user, machine, script=WAITING):
    site.write(user, "pre.sh", script)
    site.write(user, "x.dag", "JOB a a.sub NOOP\nSCRIPT PRE a pre.sh\n")
    return machine.json("submit", "x.dag", user=user)["cluster"]


def runs(site, user, count=1):
    """Waits for that many runs of the script, and returns the machine and the pid of each."""
    path = site.home_of(user) / "runs"
    wait_until(lambda: path.exists() and path.read_text().count("\n") >= count)
    lines = map(str.split, path.read_text().splitlines())
    return [(machine, int(pid)) for machine, pid in lines]


def finish(site, user, workflow):
    site.write(user, "go", "")
    site.server.run("lull", "wait", workflow)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def listed(machine):
    return machine.json("owner", "status")[0]["jobs"]


def test_a_script_runs_on_its_users_own_desktop_even_if_that_is_paused(site):
    pause(site.adas)
    workflow = begin(site, "ada", site.adas)
    ((machine, pid),) = runs(site, "ada")
    assert (machine, os.sched_getscheduler(pid), listed(site.adas)) == ("adas", os.SCHED_OTHER, [])
    finish(site, "ada", workflow)


def test_a_script_on_a_colleagues_desktop_is_a_job_there(site):
    pause(site.adas)
    workflow = begin(site, "cy", site.adas)
    ((machine, pid),) = runs(site, "cy")
    assert (machine, os.sched_getscheduler(pid)) == ("bobs", os.SCHED_IDLE)
    assert psutil.Process(pid).uids().real == USERS["cy"]
    pause(site.bobs)
    (job,) = listed(site.bobs)
    seen = (job["frozen"], *(job["visit"][name] for name in ("job", "user", "program")))
    assert seen == (True, f"{workflow}.0", "cy", "x.dag: pre.sh")
    wait_until(lambda: is_stopped(psutil.Process(pid)) or in_freezer(pid))
    site.bobs.run("lull", "owner", "resume")
    finish(site, "cy", workflow)
    assert len(runs(site, "cy")) == 1
    (row,) = wait_until(lambda: site.server.json("acct", "--user", "cy", "--by", "machine"))
    assert (row["machine"], row["jobs"]) == ("bobs", 1)
    wait_until(lambda: f";E;{workflow}[0]." in pbs_records(site))
    (visit,) = (v for v in site.bobs.json("owner", "history") if v["job"] == f"{workflow}.0")
    assert visit["usage"]["user_cpu_ms"] > 0


def pbs_records(site):
    return "".join(path.read_text() for path in (site.root / "pbs").glob("2*"))


def is_stopped(process):
    """A shell that has just called vfork waits for its child, and takes no signal until then."""
    if process.status() == psutil.STATUS_DISK_SLEEP and (children := process.children()):
        return all(child.status() == psutil.STATUS_STOPPED for child in children)
    return process.status() == psutil.STATUS_STOPPED


def in_freezer(pid):
    with open(f"/proc/{pid}/wchan") as file:
        return "refrigerator" in (place := file.read()) or "freez" in place


def test_a_revoked_users_script_ends_and_runs_again_once_they_are_back(site):
    workflow = begin(site, "cy", site.adas)
    ((_, pid),) = runs(site, "cy")
    site.server.run("lull", "user", "revoke", "cy")
    wait_until(lambda: not is_alive(pid))
    site.server.run("lull", "user", "add", "cy")
    site.server.run("lull", "release", workflow)
    runs(site, "cy", 2)
    finish(site, "cy", workflow)


def test_a_script_on_a_colleagues_desktop_has_its_own_tmp_and_no_gpu(site):
    with tempfile.TemporaryDirectory(dir="/tmp") as own:
        os.chown(own, USERS["cy"], USERS["cy"])
        lines = (
            *("#!/bin/sh -e", f"touch {own}/kept {own}.left $TMPDIR/scratch"),
            'echo "${CUDA_VISIBLE_DEVICES-all}:$HIP_VISIBLE_DEVICES:$TMPDIR" > told',
        )
        site.server.run("lull", "wait", begin(site, "cy", site.adas, "\n".join(lines)))
        assert os.listdir(own) == ["kept"] and not os.path.exists(f"{own}.left")
    cuda, hip, temporary = (site.home_of("cy") / "told").read_text().strip().split(":")
    assert (cuda, hip) == ("", "-1") and temporary.startswith(f"{site.root}/scratch/")
    wait_until(lambda: not os.path.exists(temporary))


def test_a_script_gets_no_more_memory_than_the_desktop_lends(site):
    greedy = "#!/usr/bin/python3\nimport time\nall = b'x' * 400_000_000\ntime.sleep(60)\n"
    workflow = begin(site, "bob", site.adas, greedy)
    site.server.run("lull", "wait", workflow, status=1)
    notes = (site.home_of("bob") / "x.dag.dagman.out").read_text()
    assert "needed more memory than desktop:adas lends" in notes


def test_scripts_that_have_outlived_their_worker_are_ended_before_they_run_again(site):
    """Ada's has lost its runner too, and Cy's has a supervisor."""
    workflows = {user: begin(site, user, site.adas) for user in ("ada", "cy")}
    firsts = {user: runs(site, user)[0][1] for user in workflows}
    runner = psutil.Process(firsts["ada"]).parent()
    for process in (runner.parent(), runner):
        process.suspend()
    for process in (runner.parent(), runner):
        process.kill()
    site.adas.worker.wait()
    site.adas.start_worker()
    for user, workflow in workflows.items():
        runs(site, user, 2)
        assert not is_alive(firsts[user])
        finish(site, user, workflow)


def test_scripts_on_a_machine_that_is_cut_off_end_before_they_run_elsewhere(site):
    workflows = {user: begin(site, user, site.adas) for user in ("ada", "cy")}
    firsts = [runs(site, user)[0][1] for user in workflows]
    site.server.run("ip", "link", "set", "dev", "adas", "down")
    try:
        wait_until(lambda: any(len(runs(site, user)) > 1 for user in workflows))
        assert not any(map(is_alive, firsts))
        assert [runs(site, user, 2)[1][0] for user in workflows] == ["bobs", "bobs"]
    finally:
        site.server.run("ip", "link", "set", "dev", "adas", "up")
    for user, workflow in workflows.items():
        finish(site, user, workflow)
    site.wait_for(site.adas)


def test_returned_files_wait_for_a_desktop_that_is_free_or_their_users_own(site):
    pause(site.adas, site.bobs)
    text = 'shell = head -c 20000000 /dev/zero > big\nrequirements = Machine == "far"\n'
    text += "should_transfer_files = YES\nqueue\n"
    jobs = {}
    for user in ("cy", "ada"):
        site.write(user, "job.sub", text)
        jobs[user] = site.adas.json("submit", "job.sub", user=user)["cluster"]
        asking = ("condor_q", jobs[user], "-af", "JobStatus")
        wait_until(lambda asking=asking: site.server.run(*asking).stdout.strip() in ("4", ""))
    wait_until((site.home_of("ada") / "big").exists)
    assert not (site.home_of("cy") / "big").exists()
    parts = site.server.json("info")["processes"]
    web = psutil.Process(next(part["pid"] for part in parts if part["role"] == "web"))
    web.suspend()  # so that the download lasts
    try:
        site.bobs.run("lull", "owner", "resume")
        wait_until(lambda: listed(site.bobs))
        pause(site.bobs)
        wait_until(lambda: not listed(site.bobs))
    finally:
        web.resume()
    site.adas.run("lull", "owner", "resume")
    site.server.run("lull", "wait", jobs["cy"])
    assert (site.home_of("cy") / "big").stat().st_size == 20_000_000
    visits = wait_until(lambda: site.bobs.json("owner", "history"))
    assert (f"{jobs['cy']}.0", "writing returned files") in [
        (v["job"], v["program"]) for v in visits
    ]


def test_members_see_whether_a_desktop_is_free_but_not_when_its_owner_left(site):
    def bobs(user):
        machine = site.server if user == "root" else site.adas
        return machine.json("status", "bobs", user=user)[0]

    site.terminal.type()
    typed_s = time.time()
    wait_until(lambda: 2 <= bobs("root")["KeyboardIdle"] < 100)
    ad = wait_until(lambda: (ad := bobs("cy"))["State"] == "Unclaimed" and ad)
    assert (ad["KeyboardIdle"], ad["ConsoleIdle"], ad["TakesJobs"]) == (0, 0, True)
    assert ad["EnteredCurrentState"] < typed_s
    script = "#!/bin/sh\necho $1; grep -E '^(Keyboard|Console)Idle' $_CONDOR_MACHINE_AD\n"
    site.write("cy", "tell.sh", script)
    text = "executable = tell.sh\narguments = $$(KeyboardIdle)\noutput = told\n"
    site.write(
        "cy", "job.sub", f'{text}requirements = Machine == "bobs" && KeyboardIdle == 0\nqueue\n'
    )
    site.server.run("lull", "wait", site.adas.json("submit", "job.sub", user="cy")["cluster"])
    told = (site.home_of("cy") / "told").read_text()
    assert (
        told == "0\nConsoleIdle = 0\nKeyboardIdle = 0\n" and time.time() < typed_s + coarse.STEP_S
    )
    token = Token.decode(site.server.json("user", "add", "dee")["token"])
    record = json.loads(redis_cli(site.server, token, "HGET", keys.MACHINES, "bobs"))
    sample = json.loads(redis_cli(site.server, token, "HGET", keys.SAMPLES, "bobs"))
    assert record["away_since_ms"] is None and "away_since_ms" not in sample
    assert "NOPERM" in redis_cli(site.server, token, "HGETALL", keys.EXACT_SAMPLES)


def test_the_desktop_itself_tells_the_true_idle_time_only_to_its_owner(site):
    def status(user):
        return site.bobs.json("owner", "status", user=user)[0]

    site.terminal.type()
    wait_until(lambda: 2 <= status("bob")["idle_s"] < 100)
    assert status("bob")["last_source"]
    text = f"executable = {site.commands}/lull\narguments = owner status --json\noutput = told\n"
    site.write("bob", "job.sub", f'{text}requirements = Machine == "bobs"\nqueue\n')
    site.server.run("lull", "wait", site.bobs.json("submit", "job.sub", user="bob")["cluster"])
    for seen in (status("cy"), *json.loads((site.home_of("bob") / "told").read_text())):
        assert (seen["idle_s"], seen["last_source"], seen["owner_load"] % 1) == (0, None, 0)
    visit = wait_until(lambda: site.bobs.json("owner", "history", user="cy"))[-1]
    assert visit["ended_s"] == max(visit["began_s"], coarse.moment_s(visit["ended_s"]))


def test_the_named_owner_pauses_from_any_session_but_neither_a_colleague_nor_a_job_does(site):
    assert "OWNER_ACCOUNTS" in site.bobs.run("lull", "owner", "pause", user="cy", status=1).stderr
    text = f"executable = {site.commands}/lull\narguments = owner pause\nerror = said\n"
    site.write("bob", "job.sub", f'{text}requirements = Machine == "bobs"\nqueue\n')
    job = site.bobs.json("submit", "job.sub", user="bob")["cluster"]
    site.server.run("lull", "wait", job, status=1)
    assert "a job may not pause" in (site.home_of("bob") / "said").read_text()
    site.bobs.run("lull", "owner", "pause", user="bob")
    assert site.bobs.json("owner", "status")[0]["paused_until_s"] == 0


def test_a_personal_pool_does_not_hide_the_joined_worker_from_its_owner(site):
    former = site.home_of("ada") / ".local/state/lull/local"
    site.adas.run("mkdir", "-p", former / "desktops/old", user="ada")  # as `lull down` leaves it
    site.adas.run("mount", "-t", "tmpfs", "none", "/var/lib")
    try:
        site.adas.run("ln", "-s", site.adas.home, "/var/lib/lull-worker")
        assert "adas is paused" in site.adas.run("lull", "owner", "pause", user="ada").stdout
        [status] = site.adas.json("owner", "status", "--desktop", "adas", user="ada")
        assert status["paused_until_s"] == 0
        history = ("owner", "history", "--desktop", "adas")
        assert site.adas.json(*history, user="ada") == site.adas.json(*history)
    finally:
        site.adas.run("umount", "/var/lib")
        site.adas.run("rm", "-r", former)


def test_whoever_has_a_session_on_the_seat_may_pause_also_behind_the_login_screen(site):
    site.adas.run("mount", "-t", "tmpfs", "none", "/run")
    seat = f"ACTIVE_UID=120\nUIDS=120 {USERS['cy']}\n"
    site.adas.run(
        "sh", "-c", "mkdir -p /run/systemd/seats; cat > /run/systemd/seats/seat0", stdin=seat
    )
    try:
        site.adas.run("lull", "owner", "pause", user="cy")
        site.adas.run("lull", "owner", "resume", user="bob", status=1)
    finally:
        site.adas.run("umount", "/run")
