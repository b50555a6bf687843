"""Which GPUs a desktop lends for each kind of setting, and what a job is told of them."""

import pytest

from lull_formats import classad
from lull_formats.config import DesktopSettings, advice_on, desktop_config
from lull_formats.errors import InputError
from lull_workers.base.gpu import Gpu
from lull_workers.core import gpus

DETECTED = {"DETECTED_CPUS": "2", "DETECTED_MEMORY": "1000", "DETECTED_GPUS": "2"}
A, B = "GPU-aaaaaaaa-1111", "GPU-bbbbbbbb-2222"
ALIKE = [Gpu(uuid, {"DeviceName": "T4", "Capability": 7.5}) for uuid in (A, B)]
UNLIKE = [ALIKE[0], Gpu(B, {"DeviceName": "RTX 2080", "Capability": 7.5})]


@pytest.fixture
def config_of(tmp_path):
    def config_of(text):
        (tmp_path / "desk.conf").write_text(text)
        return desktop_config("Dedicated", [tmp_path / "desk.conf"], {}, DETECTED)

    return config_of


@pytest.mark.parametrize(
    ("setting", "found", "names", "visible"),
    [
        (None, UNLIKE, "GPU-aaaaaaaa,GPU-bbbbbbbb", f"{A},{B}"),
        (None, None, "0,1", "0,1"),
        (None, [], "", ""),
        ("0", ALIKE, "", ""),
        ("CUDA1", ALIKE, "1", B),
        ("CUDA1", UNLIKE, "1", "1"),  # only CUDA knows which of them that is
        ("2", UNLIKE, "0,1", f"{A},{B}"),
        ("GPU-bbbb, CUDA7, GPU-dead", UNLIKE, "GPU-bbbb", B),
        ("5", ALIKE, "0,1", f"{A},{B}"),
        ("GPU-bb, GPU-bbbb, CUDA1", ALIKE, "GPU-bb", B),
        ("2", [], "0,1", "0,1"),
    ],
)
def test_what_is_lent_and_how_a_job_finds_it(config_of, setting, found, names, visible):
    settings = DesktopSettings.of(config_of(f"MACHINE_RESOURCE_GPUs = {setting}" * bool(setting)))
    ad = classad.parse_attributes(gpus.advertised(settings.ad, found, settings.lends_all_gpus))
    assert classad.lookup_string("detectedgpus", ad) == names
    variables = gpus.variables(names.split(",") if names else [], ad, "LINUX")
    assert variables["CUDA_VISIBLE_DEVICES"] == visible
    assert variables.get("_CONDOR_AssignedGPUs", "") == names


def test_the_machine_has_the_properties_that_its_gpus_share():
    ad = gpus.advertised({}, UNLIKE, lends_all=True)
    assert (ad["GPUs_Capability"], ad["CUDACapability"]) == ("7.5", "7.5")
    assert "GPUs_DeviceName" not in ad
    count = classad.parse('countMatches(DeviceName == "T4", AvailableGPUs)')
    assert classad.evaluate(count, classad.parse_attributes(ad)) == 1


def test_a_sites_own_resources(config_of):
    config = config_of(
        "MACHINE_RESOURCE_Fpga = f0, f1\nMACHINE_RESOURCE_Seats = 2 * $(DETECTED_CPUS)\n"
        "MACHINE_RESOURCE_Old = 1\nMACHINE_RESOURCE_NAMES = fpga seats\n"
    )
    settings = DesktopSettings.of(config)
    names = ("MachineResources", "Fpga", "DetectedFpga", "Seats")
    expected = ['"Cpus Memory Disk Fpga Seats"', "2", '"f0,f1"', "4"]
    assert [settings.ad[name] for name in names] == expected
    (advice,) = advice_on(config, settings)
    assert "MACHINE_RESOURCE_Old has no effect" in advice


@pytest.mark.parametrize(
    "line", ["Memory = 5", "Start = 1", "Seats = -1", "Fpga = a; b", "Ssd = 4GB", "GPUs = CUDA0, 0"]
)
def test_a_resource_that_makes_no_sense_is_refused(config_of, line):
    with pytest.raises(InputError, match=r"desk\.conf, line 1"):
        DesktopSettings.of(config_of(f"MACHINE_RESOURCE_{line}"))
