"""Owners and jobs that share a GPU on a real pool, with stand-ins for NVIDIA's libraries."""

import os
import re
import shutil
import subprocess
import sys
import urllib.request

import msgspec
import psutil
import pytest

from lull_workers.base.entry_points import command_for
from lull_workers.base.gpu import GpuReading
from tests import gpus, real_htcondor
from tests.system.web import scraped
from tests.waiting import wait_until

pytestmark = pytest.mark.cgroups

DESK = """
use POLICY : OwnerFirst
MACHINE_RESOURCE_GPUs = GPU-1111
StartIdleTime = 2
ContinueIdleTime = 2
BackgroundLoad = 1000
HighLoad = 1000
"""
NOTING_SPECS = """
import sys
if "lull_workers" in sys.orig_argv:
    from lull_workers.daemon.supervisor_handles import SupervisorHandles
    def start(self, assignment, spec, start=SupervisorHandles.start):
        with open({file!r}, "a") as file:
            print(spec.frees_video_memory, spec.denied_devices, file=file)
        start(self, assignment, spec)
    SupervisorHandles.start = start
"""


@pytest.fixture(scope="module")
def built():
    with gpus.built() as driver:
        yield driver


@pytest.fixture
def driver(built):
    built.reset()
    return built


@pytest.mark.parametrize(
    ("program", "kinds", "percent", "is_use"),
    [
        ("Xorg", "G", 60, False),
        ("gnome-remote-desktop-daemon", "C", 5, False),
        ("firefox", "G", 5, False),
        ("explorer.exe", "CG", 0, False),
        ("game", "G", 90, True),
        ("python3", "C", 0, True),
    ],
)
def test_drawing_the_screen_is_not_use(driver, tmp_path, program, kinds, percent, is_use):
    path = shutil.copy("/bin/sh", tmp_path / program)
    with subprocess.Popen([path], stdin=subprocess.PIPE) as process:
        driver.use(process.pid, kinds, 192, percent)
        environ = os.environ | {"LD_LIBRARY_PATH": str(driver.folder)}
        command = command_for("lull_workers.system.nvml_use")
        said = subprocess.check_output(command, input=b"\n", env=environ)
    geforce, *instances = msgspec.json.decode(said, type=list[GpuReading])
    assert geforce == GpuReading(gpus.GEFORCE, 8000, is_use, job_memory_mb=0)
    assert [one.owner_uses_it for one in instances] == [False, False]


def test_a_job_leaves_its_gpu_to_the_owner_and_is_billed_for_its_use(driver, site):
    site.environ["LD_LIBRARY_PATH"] = str(driver.folder)
    site.up(desk=DESK)

    def job(name):
        return site.run("condor_q", "-af", name).stdout.strip()

    children = psutil.Process(site.pid("worker", "desk")).children()
    assert not [p for p in children if "lull_workers.system.nvml_use" in p.cmdline()]
    driver.use(os.getpid(), "C")
    site.write("job", f"#!{sys.executable} -S\n{driver.job()}")
    site.write("job.sub", "executable = job\noutput = out\nlog = log\nrequest_gpus = 1\nqueue\n")
    site.run("condor_submit", "job.sub")
    wait_until(lambda: "the owner is using" in site.run("lull", "why", "1.0").stdout)
    assert job("NumJobStarts") == "0"

    (driver.folder / str(os.getpid())).unlink()
    wait_until(lambda: job("GPUsMemoryUsage") == "40")
    driver.use(os.getpid(), "G", percent=90)
    wait_until(lambda: any("the owner used its GPU" in str(one) for one in site.events()))

    (driver.folder / str(os.getpid())).unlink()
    wait_until(lambda: job("NumJobStarts") == "2")
    began = wait_until(lambda: job("JobCurrentStartDate"))
    wait_until(lambda: job(f"time() - {began} > 3") == "true")
    (driver.folder / "finish").touch()
    site.run("lull", "wait", "1")
    (bill,) = wait_until(lambda: site.json("acct"))
    assert bill["gpu_memory_bytes"] == 40 * 2**20
    assert 0 < bill["gpu_busy_s"] < bill["wall_x_gpus_s"]
    assert "GPU_BUSY_H" in site.run("lull", "acct").stdout
    metrics, names = scraped(site), (bill["group"], bill["user"])
    assert metrics["lull_usage_gpu_busy_seconds_total", *names] == bill["gpu_busy_s"]
    assert metrics["lull_usage_gpu_peak_memory_bytes", *names] == 40 * 2**20
    address = re.search(r"http\S+", site.run("lull", "up", "--detach").stdout)[0]
    browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
    browser.open(address).close()
    for path in ("/accounting", "/jobs/1.0"):
        with browser.open(address.partition("/?")[0] + path) as page:
            assert re.search(r"(?s)Peak GPU memory.*>40.MB<", page.read().decode())


def test_the_settings_and_the_devices_reach_each_jobs_supervisor(driver, site):
    site.environ["LD_LIBRARY_PATH"] = str(driver.folder)
    site.customize_python(NOTING_SPECS.format(file=str(noted := site.folder / "specs")))
    site.up(desk=f"{DESK}FREE_GPU_MEMORY = True")
    for count in (1, 0):
        site.write("job.sub", f"executable = /bin/true\nrequest_gpus = {count}\nqueue\n")
        site.run("condor_submit", "job.sub")
        site.run("lull", "wait")
    assert noted.read_text().splitlines() == ["True ((195, 1),)", "False ((195, 0), (195, 1))"]


def test_the_table_of_gpus_is_htcondors(driver, site):
    site.environ["LD_LIBRARY_PATH"] = str(driver.folder)
    site.up(one="MACHINE_RESOURCE_GPUs = GPU-1111", three="", none="MACHINE_RESOURCE_GPUs = 0")
    ours = site.run("condor_status", "-gpus").stdout.splitlines()
    ads = site.run("condor_status", "-long").stdout.replace("DetectedGPUs", "AssignedGPUs")
    with real_htcondor.started() as htcondor:
        theirs = htcondor.run("condor_status", "-ads", htcondor.write("ads", ads), "-gpus").stdout
    assert ours[:5] == [line.rstrip() for line in theirs.splitlines()[:5]]
    assert [line.split()[0] for line in ours[2:4]] == ["slot1@one", "slot1@three"]
