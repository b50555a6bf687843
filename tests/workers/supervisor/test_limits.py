"""Real jobs under real supervisors: with all the cgroups that work here, and with none."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from lull_events.model.requests import Exited, OverMemory, Paused, Resumed, Started, Stopped
from lull_workers.base.protocol import PageOut, Stop
from lull_workers.system.linux import confinement, job_marker, processors
from lull_workers.system.linux.kernel import read_counters
from tests.system.gated import is_alive
from tests.workers.supervised import Supervised

pytestmark = pytest.mark.cgroups

CPUS = sorted(os.sched_getaffinity(0))
WAIT = "print(os.getpid())\ntime.sleep(600)"
SEVERAL_CPUS = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")


@pytest.fixture(params=["cgroups", "none"])
def desktop(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.param == "v1":
        found = confinement.own_groups
        monkeypatch.setattr(
            confinement, "own_groups", lambda name: [own for own in found(name) if own.version == 1]
        )
    cgroup_paths = None if request.param == "none" else confinement.prepare(tmp_path)
    if not cgroup_paths and request.param != "none":
        pytest.skip("may make no such cgroups here")
    desktop = Supervised(tmp_path, cgroup_paths)
    try:
        yield desktop
    finally:
        desktop.close()
        confinement.clean_up(tmp_path)
    assert [
        where.path for where in (cgroup_paths or {}).values() if os.path.exists(where.path)
    ] == []


def affinities(pids):
    threads = [int(thread) for pid in pids for thread in os.listdir(f"/proc/{pid}/task")]
    return {tuple(sorted(os.sched_getaffinity(thread))) for thread in threads}


def test_a_job_stands_back_even_in_a_new_session(desktop):
    job = desktop.python(f"if os.fork(): time.sleep(600)\nos.setsid()\n{WAIT}")
    pid = int(desktop.printed(job)[0])
    assert (job_marker.is_job(pid), job_marker.is_job(os.getpid()), job_marker.is_job(1)) == (
        True,
        False,
        False,
    )
    assert os.sched_getscheduler(pid) == os.SCHED_IDLE
    assert psutil.Process(pid).ionice().ioclass == psutil.IOPRIO_CLASS_IDLE
    assert Path(f"/proc/{pid}/oom_score_adj").read_text() == "1000\n"
    if cpu := (desktop.cgroup_paths or {}).get("cpu"):
        assert Path(cpu.path, "cpu.idle").read_text() == "1\n"
        assert any(str(pid) in f.read_text().split() for f in Path(cpu.path).glob("*/cgroup.procs"))
    elif (autogroup := Path(f"/proc/{pid}/autogroup")).exists():
        desktop.until(lambda: autogroup.read_text().endswith("nice 19\n"))


def test_memory_counts_for_the_whole_tree_and_the_next_job_is_not_blamed(desktop):
    hog = "os.fork(); os.fork()\nheld = b'x' * (30 << 20)\ntime.sleep(600)"
    ended = desktop.end(desktop.python(hog, memory_mb=80))
    peak_mb = -(-ended.usage.peak_memory_kb // 1024)
    assert 80 <= peak_mb < 160
    assert ended.outcome == OverMemory(
        "The job needed more than its memory limit of 80 MB, and was stopped at a peak of "
        f"{peak_mb} MB. Raise request_memory."
    )
    assert desktop.end(desktop.start("/bin/true")).outcome == Exited(exit_code=0)


def test_pages_that_forks_share_count_once_and_the_peak_is_the_trees(desktop):
    code = "shared = b'x' * (40 << 20)\nos.fork(); os.fork()\nown = b'y' * (10 << 20)\n"
    code += "while not os.path.exists('gate'): time.sleep(0.05)"
    job, measured = desktop.python(code, memory_mb=128), desktop.supervisors.usage
    desktop.until(lambda: any(used.peak_memory_kb >= 80 * 1024 for *_, used in measured()))
    (desktop.folder / "gate").touch()
    ended = desktop.end(job)
    assert ended.outcome == Exited(exit_code=0)
    assert 80 <= ended.usage.peak_memory_kb / 1024 < 110


def test_cached_files_do_not_count(desktop):
    script = "dd if=/dev/zero of=big bs=1M count=100 && cat big > /dev/null; sleep 0.5; rm big"
    ended = desktop.end(desktop.start("/bin/sh", "-ec", script, memory_mb=32))
    assert ended.outcome == Exited(exit_code=0)
    assert ended.usage.peak_memory_kb < 32 * 1024


def test_a_supervisors_next_job_gets_its_own_limit(desktop):
    assert desktop.end(desktop.start("/bin/true", memory_mb=32)).outcome == Exited(exit_code=0)
    assert desktop.end(desktop.python("b'x' * (64 << 20)", memory_mb=100)).outcome == Exited(
        exit_code=0
    )


def test_the_quota_is_the_request(desktop):
    if not (cpu := (desktop.cgroup_paths or {}).get("cpu")):
        pytest.skip("needs the cpu controller")
    for cpus in (2, 1):
        job = desktop.python(WAIT, cpus=cpus)
        desktop.printed(job)
        [quota] = Path(cpu.path).glob("*/cpu.max" if cpu.version == 2 else "*/cpu.cfs_quota_us")
        assert int(quota.read_text().split()[0]) == cpus * 100_000
        desktop.supervisors.instruct(job, Stop("enough", grace_ms=0))
        desktop.end(job)


@SEVERAL_CPUS
@pytest.mark.parametrize("desktop", ["cgroups"], indirect=True)
def test_a_job_gets_no_more_cpu_time_than_its_request(desktop):
    """A crowded machine only makes the job slower, so the bound cannot fail by chance."""
    if "cpu" not in desktop.cgroup_paths:
        pytest.skip("needs the cpu controller")
    Path(desktop.cgroup_paths["cpu"].path, "cpu.idle").write_text(
        "0"
    )  # so that only the quota holds it back
    code = f"""for cpu in {CPUS[:2]}:
    if not os.fork():
        os.setsid(); os.sched_setaffinity(0, [cpu]); os.write(1, b'%d ' % os.getpid())
        while True: pass
time.sleep(600)"""
    job = desktop.python(code)
    spinners = [psutil.Process(int(pid)) for pid in desktop.printed(job, 2)]

    def used_s():
        return sum(sum(each.cpu_times()[:2]) for each in spinners)

    began, before_s = time.monotonic(), used_s()
    desktop.until(lambda: time.monotonic() > began + 2)
    assert used_s() - before_s <= time.monotonic() - began + 0.3  # a period's quota at either end


@SEVERAL_CPUS
def test_without_a_quota_a_job_that_takes_more_than_its_request_is_pinned(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0.0)  # so that a crowded machine changes nothing
    monkeypatch.setattr(processors, "time", clock)
    code = "import time\nwhile time.process_time() < 0.2: pass\nprint(flush=True)\ninput()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1) as job:
        job.stdout.readline()
        for seconds, allowed in ((10, CPUS), (0.1, CPUS[1:2])):
            clock.monotonic = lambda: 0.0
            watch = processors.Processors(None, None, request=1, slot=1)
            clock.monotonic = lambda seconds=seconds: seconds
            watch.sample({job.pid})
            assert affinities([job.pid]) == {tuple(allowed)}
        job.kill()


@SEVERAL_CPUS
def test_confinement_holds_threads_and_later_children_and_is_lifted(desktop):
    code = """import threading, warnings
warnings.simplefilter("ignore")  # Python 3.12 and later remark on a fork beside a thread
threading.Thread(target=time.sleep, args=[600]).start()
signal.signal(signal.SIGUSR1, lambda *_: os.fork() or print(os.getpid()))
"""
    jobs = [desktop.python(code + WAIT) for _ in range(2)]
    pids = [int(desktop.printed(job)[0]) for job in jobs]
    for job in jobs:
        desktop.instruct(job, cpus=1)
    desktop.until(lambda: affinities(pids) == {(CPUS[-1],)})
    os.kill(pids[0], signal.SIGUSR1)
    pids.append(int(desktop.printed(jobs[0], 2)[1]))
    assert affinities(pids) == {(CPUS[-1],)}
    os.sched_setaffinity(pids[1], CPUS)
    desktop.until(lambda: affinities(pids) == {(CPUS[-1],)})
    desktop.instruct(jobs[0], cpus=None)
    desktop.until(lambda: affinities([pids[0], pids[2]]) == {tuple(CPUS)})

    desktop.supervisors.instruct(jobs[1], Stop("enough", grace_ms=0))
    desktop.end(jobs[1])
    assert desktop.printed(desktop.python("print(len(os.sched_getaffinity(0)))")) == [
        str(len(CPUS))
    ]


def frozen(desktop, code):
    job = desktop.python(code)
    pid = int(desktop.printed(job)[0])
    desktop.report_of(job, Started)
    desktop.instruct(job, pause=True)
    desktop.report_of(job, Paused)
    return job, psutil.Process(pid)


SAVING = "signal.signal(signal.SIGUSR2, lambda *_: print('saved', len(os.sched_getaffinity(0))))\n"


def test_a_frozen_job_is_thawed_on_one_cpu_for_its_signal_until_the_grace_is_withdrawn(desktop):
    job, _ = frozen(desktop, SAVING + WAIT)
    desktop.supervisors.instruct(job, Stop("evicted", 600_000, signal.SIGUSR2, thaw=True))
    assert desktop.printed(job, 3)[1:] == ["saved", "1"]
    desktop.report_of(job, Resumed)
    desktop.supervisors.instruct(job, Stop("memory is low", grace_ms=0))
    assert desktop.end(job).outcome == Stopped("evicted")


@pytest.mark.parametrize("desktop", ["cgroups", "v1", "none"], indirect=True)
def test_otherwise_a_frozen_job_is_killed_at_once_with_what_it_detached(desktop):
    job, detached = frozen(desktop, f"{SAVING}if os.fork(): time.sleep(600)\nos.setsid()\n{WAIT}")
    desktop.supervisors.instruct(job, Stop("evicted", 600_000, signal.SIGUSR2))
    assert desktop.end(job).outcome == Stopped("evicted")
    assert (is_alive(detached), desktop.output(job)[1:]) == (False, [])
    assert desktop.end(desktop.start("/bin/true")).outcome == Exited(exit_code=0)


@pytest.mark.parametrize("desktop", ["cgroups", "v1"], indirect=True)
def test_a_process_that_has_left_its_group_is_frozen_too(desktop):
    freezer = Path(desktop.cgroup_paths["freezer"].path)
    (outside := freezer / "outside").mkdir()
    code = f"os.write(os.open('{outside}/cgroup.procs', os.O_WRONLY), b'0')\n"
    _, process = frozen(desktop, code + "print(os.getpid())\nwhile True: pass")
    desktop.until(lambda: process.status() != psutil.STATUS_RUNNING)


def test_a_frozen_jobs_pages_are_pushed_out_and_it_goes_on(desktop):
    if any("pushed out" in weakness for weakness in confinement.weaknesses(desktop.cgroup_paths)):
        pytest.skip("needs the memory controller or CAP_SYS_NICE")
    code = """import mmap
with open('data', 'wb+') as file:
    file.write(b'x' * (40 << 20))
    os.fsync(file.fileno())
    mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
mapped[::4096]
signal.signal(signal.SIGUSR1, lambda *_: print(mapped[::4096].count(b'x')))
"""
    job, process = frozen(desktop, code + WAIT)
    status = f"/proc/{process.pid}/status"
    if read_counters(status)["RssShmem"] > 20_000:
        pytest.skip("the temporary folder is in memory")
    before_kb = read_counters(status)["RssFile"]
    desktop.supervisors.instruct(job, PageOut())
    desktop.until(lambda: read_counters(status)["RssFile"] < before_kb - 30_000)
    desktop.instruct(job, pause=False)
    process.send_signal(signal.SIGUSR1)
    assert desktop.printed(job, 2)[1] == "10240"


@pytest.mark.parametrize("desktop", ["cgroups", "v1"], indirect=True)
def test_a_dead_supervisors_frozen_job_and_its_groups_go(desktop):
    job, process = frozen(desktop, WAIT)
    process.parent().kill()
    assert desktop.end(job).outcome == Stopped("its supervisor died")
    desktop.until(lambda: not is_alive(process))
    assert [
        found for where in desktop.cgroup_paths.values() for found in Path(where.path).glob("*/")
    ] == []


def test_each_missing_controller_is_a_weakness_with_a_remedy():
    found = confinement.weaknesses(None)
    for word, sentence in zip(
        ("signals", "request_cpus", "affinity", "request_memory"), found[:4], strict=True
    ):
        assert word in sentence
        assert "root" in sentence or "BASE_CGROUP" in sentence
