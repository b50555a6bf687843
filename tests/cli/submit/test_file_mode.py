"""Whether a cluster works in place or by transfer."""

import pytest
from msgspec.structs import replace

from lull.submit import file_mode
from lull_events.model.records import ClusterRecord, MachineRecord
from lull_formats.table import Table

NOW_MS = 10**12
ON_LINUX = 'TARGET.OpSys == "LINUX"'


def machine(name, domain, **more):
    ad = {"Machine": f'"{name}"', "FileSystemDomain": f'"{domain}"', "OpSys": '"LINUX"'}
    return MachineRecord(
        name, ad | {"Cpus": "2", "Memory": "999", "Requirements": "true"} | more, 0
    )


def off_for(days, record):
    return replace(record, online=False, changed_ms=NOW_MS - days * 86_400_000)


NEAR, HERE, FAR = machine("near", "lab"), machine("here", "lab"), machine("far", "far", Big="true")
GUEST, WINDOWS = machine("g", "", IsGuest="true"), machine("w", "w", OpSys='"WINDOWS"')
AT_NIGHT = machine("near", "lab", Requirements="ClockMin == 1")


def by_transfer(machines, common=(), **table):
    ad = {"FileSystemDomain": '"lab"', "Requirements": ON_LINUX} | dict(common)
    cluster = ClusterRecord(1, "ada", NOW_MS, Table(common=ad, **table))
    return file_mode.decide(cluster, machines, "here").by_transfer


@pytest.mark.parametrize(
    ("machines", "job"),
    [
        ([NEAR, FAR], {}),
        ([HERE, NEAR, FAR], {}),
        ([HERE], {"TransferInput": '"a"', "AllowGuest": "true", "RequestCpus": "99"}),
        ([HERE, WINDOWS, GUEST], {"TransferInput": '"a"'}),
        ([HERE, FAR], {"Requirements": 'Machine == "here"'}),
        ([off_for(3, NEAR), FAR], {}),
        ([AT_NIGHT, FAR], {}),
    ],
)
def test_in_place(machines, job):
    assert not by_transfer(machines, job)


@pytest.mark.parametrize(
    ("machines", "job"),
    [
        ([], {}),
        ([FAR], {}),
        ([HERE, FAR], {}),
        ([off_for(8, NEAR), FAR], {}),
        ([NEAR, off_for(8, FAR)], {"Requirements": "TARGET.Big"}),
        ([NEAR, FAR], {"Requirements": 'Machine == "yet to join"'}),
        ([NEAR, FAR], {"RequestCpus": "3"}),
        ([NEAR, FAR], {"TransferInput": '"a"'}),
        ([NEAR, FAR], {"TransferOutput": '"a"'}),
        ([NEAR, GUEST], {"AllowGuest": "true"}),
        ([NEAR, WINDOWS], {"Requirements": f'{ON_LINUX} || OpSys == "WINDOWS"'}),
        ([machine("near", "lab", Requirements='Owner == "bob"'), FAR], {}),
    ],
)
def test_by_transfer(machines, job):
    assert by_transfer(machines, job)


def test_one_job_that_needs_another_machine_decides_for_its_cluster():
    job = {"Requirements": "Machine == Wanted"}
    for last, expected in (('"near"', False), ('"far"', True)):
        columns = {"Wanted": ['"near"'] * 999 + [last]}
        assert by_transfer([NEAR, FAR], job, count=1000, columns=columns) == expected


def test_a_gpu_or_a_resource_that_only_a_far_machine_has():
    gpu = {"DetectedGPUs": '"0"', "AvailableGPUs": '{ [ Id = "0"; Capability = 8.0 ] }'}
    far = machine("far", "far", **gpu, MachineResources='"Seats"', Seats="1")
    machines = [machine("near", "lab", DetectedGPUs='"0"'), far]
    assert not by_transfer(machines, {"RequestGPUs": "1", "RequestRuntime": "60"})
    assert by_transfer(machines, {"RequestGPUs": "1", "GPUsMinCapability": "8"})
    assert by_transfer(machines, {"RequestSeats": "1"})
