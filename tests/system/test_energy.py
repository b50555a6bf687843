"""Watt-hours on a real pool, from stated watts, a powercap tree and a stand-in for NVML."""

import csv
import os
import re
import signal
import sys
import threading
import time
import urllib.request

import pytest

from tests import gpus
from tests.powercap import Powercap
from tests.system.web import scraped
from tests.waiting import wait_until

CPUS = os.cpu_count()
WATTS = f"POWER_IDLE_WATTS = {100 * CPUS}\nPOWER_BUSY_WATTS = {300 * CPUS}\nUSE_RAPL = False\n"
# Other programs on this machine would count as the owner's load.
WITH_RAPL = """
import sys
if "lull_workers" in sys.orig_argv:
    from pathlib import Path
    from lull_workers.system import powercap
    from lull_workers.system.linux.load import LoadMeter
    powercap.ZONES = Path({folder!r})
    LoadMeter.measure = lambda self: (0.0, 0.0)
"""
UNTIL_TOLD = """
import os, time
while not os.path.exists("finish"): sum(range(99_999)); time.sleep(0.01)
"""


def submit(site, code, more="", name="job"):
    site.write(name, f"#!{sys.executable} -S\n{code}")
    return site.submit(f"executable = {name}\n{more}\nqueue\n")


def number(site, command, job, expression):
    said = site.run(command, job, "-af", expression).stdout.strip()
    return 0 if said in ("", "undefined") else float(said)


def page(site, path):
    address = re.search(r"http\S+", site.run("lull", "up", "--detach").stdout)[0]
    browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
    browser.open(address).close()
    with browser.open(address.partition("/?")[0] + path) as response:
        return " ".join(re.sub(r"<[^>]*>", " ", response.read().decode()).split())


def test_stated_watts_and_a_gpu_are_billed_across_a_restart_and_shown_everywhere(site):
    with gpus.built() as driver:
        driver.reset()
        (driver.folder / "watts").write_text("200 1")
        site.environ["LD_LIBRARY_PATH"] = str(driver.folder)
        site.up(desk=f"{WATTS}MACHINE_RESOURCE_GPUs = GPU-1111", bare="MACHINE_RESOURCE_GPUs = 0")
        submit(site, UNTIL_TOLD, "request_gpus = 1")
        submit(site, "import time; time.sleep(2)", 'requirements = Machine == "bare"', "nap")
        wait_until(lambda: number(site, "condor_q", "1.0", "EnergyWh") > 0.3)
        os.kill(first := site.pid("worker", "desk"), signal.SIGKILL)
        wait_until(lambda: site.pid("worker", "desk") not in (None, first))
        wait_until(lambda: "job.resumed" in str(site.events()))
        site.write("finish", "")
        site.run("lull", "wait", "1", "2")

    metered, unknown = site.json("acct", "--jobs")
    assert (unknown["energy_wh"], unknown["energy_sources"]) == (None, None)
    assert (metered["energy_sources"], metered["energy_coverage"]) == ("stated+nvml", 1)
    [total] = site.json("acct")
    assert total["energy_wh"] == metered["energy_wh"]
    assert total["energy_wh"] == number(site, "condor_history", "1.0", "EnergyWh")
    share = metered["wall_s"] / total["wall_s"]
    assert total["energy_coverage"] == pytest.approx(share, abs=1e-4) and share < 1
    [row] = csv.DictReader(site.run("lull", "acct", "--csv").stdout.splitlines())
    assert (float(row["energy_wh"]), row["energy_sources"]) == (total["energy_wh"], "stated+nvml")
    assert re.search(r"TOTAL.*stated\+nvml, \d+% of the time", site.run("lull", "acct").stdout)

    metrics, name = scraped(site), "lull_usage_energy_joules_total"
    joules = {key[2]: value for key, value in metrics.items() if key[0] == name}
    assert joules.keys() == {"stated", "nvml"}
    assert sum(joules.values()) / 3600 == pytest.approx(total["energy_wh"])
    cpu_s = number(site, "condor_history", "1.0", "RemoteUserCpu + RemoteSysCpu")
    wall_s = (joules["stated"] - 200 * cpu_s) / 100
    assert wall_s == pytest.approx(metered["wall_s"], abs=1)
    assert 300 < joules["nvml"] < 220 * wall_s  # more than the second worker alone has read

    assert re.search(
        r"Energy billed: [\d.]+ Wh , from stated watts \+ NVML, \d+% of the time",
        page(site, "/accounting"),
    )
    assert re.search(r"Energy [\d.]+ Wh, from stated watts \+ NVML [A-Z]", page(site, "/jobs/1.0"))
    assert "Energy unknown" in page(site, "/jobs/2.0")


def test_short_jobs_and_long_ones_share_what_rapl_has_counted(site):
    tree, is_over = Powercap(site.folder / "sys"), threading.Event()

    def draw_60_watts():
        began = time.monotonic()
        while not is_over.wait(0.005):
            tree.draw(60 * (time.monotonic() - began) - tree.used_j)

    site.customize_python(WITH_RAPL.format(folder=str(tree.folder)))
    site.up(desk=f"NUM_CPUS = 2\n{WATTS}USE_RAPL = True")
    (drawing := threading.Thread(target=draw_60_watts)).start()
    try:
        submit(site, UNTIL_TOLD)
        wait_until(lambda: number(site, "condor_q", "1.0", "EnergyWh"))
        site.submit("executable = /bin/true\nqueue 100\n")
        site.run("lull", "wait", "2")
        site.write("finish", "")
        site.run("lull", "wait", "1")
    finally:
        is_over.set()
        drawing.join()
    assert "job.queued_ahead" in str(site.events())
    bills = site.json("acct", "--jobs")
    assert [(one["energy_sources"], one["energy_coverage"]) for one in bills] == [("rapl", 1)] * 101
    assert sum(one["energy_wh"] for one in bills) * 3600 <= tree.used_j
    cpu_s = number(site, "condor_history", "1.0", "RemoteUserCpu + RemoteSysCpu")
    assert 0.8 * 60 / CPUS < bills[0]["energy_wh"] * 3600 / cpu_s < 63
