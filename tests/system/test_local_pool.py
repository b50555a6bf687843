"""lull up and lull down, and every command while the pool is down."""

import contextlib
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import lull
from lull.admin.pool.processes import is_alive
from tests.programs import require_redis
from tests.system.site import Site
from tests.waiting import wait_until

COMMANDS = [
    *("condor_run true", "condor_submit job.sub", "condor_q", "condor_status", "condor_history"),
    *("condor_rm 1", "condor_hold -all", "condor_release 1", "condor_vacate_job 1.0"),
    *("lull run true", "lull submit job.sub", "lull q", "lull status", "lull history", "lull info"),
    *("lull rm 1", "lull wait", "lull wait 1", "lull events --follow", "lull replay"),
    *("lull publish reserve", "lull publish machine-busy --as desk1"),
]


def processes_of(site):
    """Finds them by their working folder, to be independent of how Lull finds them."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd().startswith((str(site.home), str(site.folder))) and is_alive(process):
                found.append(process)
    return found


def assert_all_say_down(site, commands):
    site.write("job.sub", "executable = /bin/true\nqueue\n")
    with ThreadPoolExecutor(12) as threads:
        for done in threads.map(lambda command: site.run(*command.split(), status=1), commands):
            assert "running" in done.stderr and "lull up --detach" in done.stderr, done


def test_commands_say_that_no_pool_was_ever_started(site):
    assert_all_say_down(site, COMMANDS)
    assert site.run("lull", "down").stdout == "Pool 'local' was not running.\n"


def test_commands_say_that_a_killed_pool_is_down_and_up_brings_it_back(site):
    site.up()
    cluster = site.submit("executable = /bin/true\nlog = log\nhold = true\nqueue")
    wait_until(lambda: "Job was held" in (site.folder / "log").read_text())  # for condor_wait
    victims = processes_of(site)
    for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none restarts another
        for process in victims:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    wait_until(lambda: not processes_of(site))
    assert_all_say_down(site, [*COMMANDS, "condor_wait log"])
    with pytest.raises(lull.PoolDown):  # from the token alone, so without waiting for a restart
        site.session()
    site.run("lull", "up", "--detach")
    assert [job["id"] for job in site.json("q")] == [f"{cluster}.0"]


def test_down_ends_everything_and_up_keeps_the_queue_and_the_arguments(site):
    site.up(a="NUM_CPUS = 3")
    site.write("tree", "#!/bin/sh\n[ -e again ] && exit\nsetsid sleep 600 &\ntouch again\nwait\n")
    cluster = site.submit("executable = tree\nlog = log\nqueue")
    wait_until((site.folder / "again").exists)
    before = site.json("info")
    site.run("lull", "up", "--detach")
    assert site.json("info") == before

    assert site.run("lull", "down").stdout == "Pool 'local' has stopped.\n"
    assert processes_of(site) == []
    assert_all_say_down(site, ["condor_q", "condor_run true", "condor_wait log", "lull info"])

    site.run("lull", "up", "--detach", "--desktop", "b")
    assert [job["exit_code"] for job in site.json("wait", cluster)] == [0]
    machines = site.json("status")
    assert ([m["Machine"] for m in machines], machines[0]["Cpus"]) == (["a", "b"], 3)
    assert site.json("info")["web_url"] == before["web_url"]


def test_a_foreground_pool_beside_another_in_an_awkward_home(site, tmp_path):
    root = tmp_path / 'Zoë\'s "$(home)" 100%' / ("long" * 50) / ("er" * 50)
    root.mkdir(parents=True)
    other = Site(root)
    require_redis()
    with other.start("lull", "up", "--desktop", "far") as up:
        try:
            site.up()
            assert up.stdout.readline() == "Pool 'local' is up, with far.\n"
            assert other.run("condor_run", "pwd").stdout == f"{other.folder}\n"
            assert [job["machine"] for job in other.json("history")] == ["far"]
            assert site.json("history") == []
        finally:
            up.send_signal(signal.SIGINT)
        assert up.wait() == 0
    assert processes_of(other) == []
    assert site.run("condor_run", "echo alive").stdout == "alive\n"


@pytest.mark.parametrize(
    ("version", "said"), [("6.2.7", "is version 6.2.7"), (None, "no redis-server on PATH")]
)
def test_an_old_or_missing_redis_gets_advice(site, version, said):
    if version:
        site.write("bin/redis-server", f"#!/bin/sh\necho Redis server v={version} bits=64\n")
    bare = {"PATH": str(site.folder / "bin"), "XDG_CACHE_HOME": str(site.folder / "cache")}
    script = "import sys; sys.modules['rattler'] = None; from lull.commands import main; main()"
    with site.start(sys.executable, "-c", script, "up", "-d", env=site.environ | bare) as up:
        message = up.stderr.read()
    assert up.returncode == 1
    assert said in message and "Install redis-server 7 or later" in message
    assert processes_of(site) == []


def test_a_damaged_plan_is_named(site):
    site.write("../home/local/pool.json", "{")
    assert "pool.json is damaged" in site.run("lull", "up", "-d", status=1).stderr


def test_a_desktop_whose_file_is_gone_is_named_and_can_be_forgotten(site):
    site.up(desk1="", desk2="")
    worker = psutil.Process(site.pid("worker", "desk2"))
    (site.folder / "desk2.conf").unlink()
    assert "--forget desk2" in site.run("lull", "up", "--detach", status=1).stderr
    site.run("lull", "up", "--detach", "--forget", "desk2")
    assert not is_alive(worker)
    wait_until(lambda: site.run("condor_status", "-af", "Machine").stdout == "desk1\n")
    assert list(site.session().view().state.machines) == ["desk1"]


def test_condor_run_names_the_job_that_it_could_not_remove(site):
    site.up()
    with site.start("condor_run", "echo begun; sleep 600") as run:
        assert run.stdout.readline() == "begun\n"
        site.run("lull", "down")
        run.terminate()
        assert "condor_rm 1.0" in run.stderr.read()
    assert run.returncode == 1
