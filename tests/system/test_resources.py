"""GPUs and a site's own resources on a real pool, with a stand-in for NVIDIA's library."""

import pytest

from lull_workers.system.gpus import GpuFinder
from tests.gpus import GEFORCE, built

LARGE_MIG, SMALL_MIG = (f"MIG-{letter * 8}-2222-3333-4444-555555555555" for letter in "bc")


@pytest.fixture(scope="module")
def driver():
    with built() as libraries:
        yield libraries.folder


def test_a_driver_that_loads_late_is_found(driver, tmp_path, monkeypatch):
    (not_loaded := tmp_path / "not-loaded").touch()
    monkeypatch.setenv("NVML_NOT_LOADED", str(not_loaded))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver))
    finder = GpuFinder()
    assert not finder.look() and finder.gpus is None
    not_loaded.unlink()
    assert finder.look() and not finder.look()
    assert [gpu.uuid for gpu in finder.gpus] == [GEFORCE, LARGE_MIG, SMALL_MIG]
    assert [gpu.device_files for gpu in finder.gpus] == [((195, 0),), ((195, 1),), ((195, 1),)]
    assert finder.gpus[1].properties == {
        "DeviceName": "NVIDIA A100-PCIE-40GB MIG 3g.20gb",
        "DevicePciBusId": "0000:41:00.0",
        "Capability": 8.0,
        "GlobalMemoryMb": 19968,
        "ECCEnabled": False,
        "DriverVersion": 12.4,
        "MaxSupportedVersion": 12040,
        "NvidiaDriver": "550.54.15",
    }


def test_jobs_get_the_devices_that_suit_them(driver, site):
    site.environ["LD_LIBRARY_PATH"] = str(driver)
    site.up(desk="NUM_CPUS = 3\nMACHINE_RESOURCE_Fpga = f0, f1")
    site.write("show", '#!/bin/sh\necho "$CUDA_VISIBLE_DEVICES $_CONDOR_AssignedFpga"\n')
    site.write(
        "job.sub",
        "executable = show\noutput = out.$(Process)\nrequest_gpus = 1\ncuda_version = 12.4\n"
        "gpus_minimum_memory = 10GB\nqueue\n"
        "gpus_minimum_memory =\ngpus_maximum_capability = 7.5\nrequest_fpga = 2\nqueue\n",
    )
    site.run("lull", "wait", site.run("condor_submit", "-terse", "job.sub").stdout.split(".")[0])
    said = [(site.folder / f"out.{proc}").read_text().split() for proc in (0, 1)]
    assert said == [[LARGE_MIG], [GEFORCE, "f0,f1"]]
    shown = site.run("condor_status", "-af", "TotalGPUs", "CUDADriverVersion", "TotalFpga")
    assert shown.stdout == "3 12.4 2\n"


def test_a_pool_starts_although_its_settings_name_a_gpu_that_is_missing(driver, site):
    site.environ["LD_LIBRARY_PATH"] = str(driver)
    site.up(desk="MACHINE_RESOURCE_GPUs = GPU-1111, GPU-dead")
    assert site.run("condor_status", "-af", "DetectedGPUs").stdout == "GPU-1111\n"


def test_jobs_and_policies_read_the_totals_that_a_listing_shows(site):
    site.up(small="NUM_CPUS = 1\nMEMORY = 900", large="NUM_CPUS = 3\nSTART = TotalSlotCpus == 3")
    wanted = {"TotalCpus > 1": "large", "TotalMemory == 900 && TotalDisk > 0": "small"}
    for test, name in wanted.items():
        shown = site.run("condor_status", "-constraint", test, "-af", "Machine").stdout
        ran = site.run("condor_run", "-a", f"requirements = {test}", "echo $LULL_MACHINE").stdout
        assert shown == ran == f"{name}\n"
