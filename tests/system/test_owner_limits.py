"""`lull owner limit` on a live pool."""

from datetime import datetime, timedelta

from lull_workers.base.control_messages import AskGiven
from lull_workers.daemon import control
from lull_workers.system import addresses
from tests.system.gated import Jobs
from tests.system.test_owner_controls import is_frozen, running
from tests.waiting import wait_until


def test_limits_hold_through_a_restart_and_a_reconfiguration(site, monkeypatch):
    site.up(desk1="NUM_CPUS = 4\nMEMORY = 4096\nOWNER_MIN_CPUS = 2")
    jobs = Jobs(site, monkeypatch)

    def limit(*words, status=0):
        done = site.run("lull", "owner", "limit", *words, status=status)
        return done.stderr if status else done.stdout

    def lent():
        return [(one["Cpus"], one["Memory"]) for one in jobs.pool.machines()]

    small, large = running(jobs), running(jobs, request_memory=2000)
    assert "at least 2 CPUs" in limit("--cpus", "1", status=1)
    assert "no amount" in limit("--memory", "lots", status=2)
    assert "a job may not" in site.run("condor_run", "lull owner limit --cpus 3", status=1).stderr
    assert "2 CPU(s); 1536 MB" in limit("--cpus", "2", "--memory", "1.5GB")
    wait_until(lambda: [job.status for job in jobs.pool.queue()] == ["running", "idle"])
    assert lent() == [(2, 1536)]
    assert "because its owner lends less" in site.run("lull", "why", large).stdout

    other_day = f"{datetime.now() + timedelta(days=3):%a}"
    limit("--hours", other_day)
    assert is_frozen(site)
    jobs.part("worker", "desk1").kill()
    site.write("desk1.conf", "NUM_CPUS = 4\nMEMORY = 4096\nOWNER_MIN_CPUS = 3")
    site.run("condor_reconfig")
    wait_until(lambda: lent() == [(3, 1536)])
    shown = site.run("lull", "owner", "status").stdout
    assert f"3 CPU(s); 1536 MB of memory; {other_day}. They are wider than chosen" in shown
    assert is_frozen(site)
    assert "hours that the machine's owner has chosen" in site.run("lull", "why", small).stdout

    assert "limits: none" in limit("--hours", "all", "--cpus", "all", "--memory", "all")
    jobs.open_gate()
    site.wait_for_empty_queue()
    address = addresses.address_of("owner", (site.home / "local/desktops/desk1").resolve())
    given = control.call(address, AskGiven(0, 2**40), timeout_s=30).given
    assert sum(given.core_ms.values()) == given.total_ms > 0


def test_a_desktop_that_refuses_is_named_and_the_others_are_served(site):
    site.up(desk1="NUM_CPUS = 4\nOWNER_MIN_CPUS = 3", desk2="NUM_CPUS = 4\nALLOWED_HOURS = Sat")
    done = site.run("lull", "owner", "limit", "--cpus", "2", status=1)
    assert "desk1: the administrator asks for at least 3 CPUs" in done.stderr
    assert done.stdout.startswith("desk2: The owner's limits: 2 CPU(s).")
    assert "allows only the hours Sat." in done.stdout


def test_a_joined_worker_that_is_down_is_named_beside_a_personal_pool(site):
    site.up(desk1="")
    (joined := site.home / "joined/physics").mkdir(parents=True)
    (joined / "policy.json").touch()
    for command in ("pause", "history"):
        done = site.run("lull", "owner", command, status=1)
        assert "worker for pool 'physics' is down" in done.stderr
    assert site.json("owner", "status", "--desktop", "desk1")[0]["paused_until_s"] == 0
    (joined / "policy.json").rename(aside := joined / "aside")
    site.stop()
    aside.rename(joined / "policy.json")
    assert "'physics' is down" in site.run("lull", "owner", "history", status=1).stderr
