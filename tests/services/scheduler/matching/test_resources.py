"""GPUs one by one, a site's own resources, ports, computed limits and start delays."""

import pytest

from lull_events.model import ads, orders, requests
from lull_formats import classad
from tests.services.in_memory_pool import jobs, machine

TWO_GPUS = {
    "Cpus": "8",
    "GPUs": "2",
    "DetectedGPUs": '"big,small"',
    "AvailableGPUs": """{
        [ Id = "big"; Capability = 8.0; GlobalMemoryMb = 40960; MaxSupportedVersion = 12040 ],
        [ Id = "small"; Capability = 7.5; GlobalMemoryMb = 8192; MaxSupportedVersion = 12040 ] }""",
}
LAB = {
    "Cpus": "8",
    "MachineResources": '"Cpus Memory Disk Fpga Seats"',
    "Fpga": "2",
    "DetectedFpga": '"f0,f1"',
    "Seats": "3",
    "DetectedSeats": "3",
}
WEB = {"ContainerServiceNames": '"web"'}


def attribute(pool, job, name):
    record = pool.state.jobs[job]
    return ads.job_ad(pool.state.cluster_of(record), record).get(name)


def reasons(pool, job):
    return " ".join(cause.text for cause in pool.why(job).causes)


@pytest.mark.parametrize(
    ("demand", "gpu"),
    [
        ({}, "small"),
        ({"GPUsMinMemory": "10000"}, "big"),
        ({"GPUsMinCapability": "8"}, "big"),
        ({"GPUsMaxCapability": "7.5", "GPUsMinRuntime": "12040"}, "small"),
        ({"RequireGPUs": "GlobalMemoryMb > MY.Least", "Least": "9000"}, "big"),
        ({"RequireGPUs": "Capability < 9", "GPUsMinCapability": "8"}, "big"),
    ],
)
def test_a_job_gets_the_smallest_gpu_that_suits_it(pool, demand, gpu):
    pool.join("desk", **TWO_GPUS)
    pool.submit(RequestGPUs="1", **demand)
    assert attribute(pool, "1.0", "AssignedGPUs") == f'"{gpu}"'
    pool.send("user:ada", requests.Hold(["1.0"]))
    pool.report("1.0", requests.Started), pool.finish("1.0")
    assert attribute(pool, "1.0", "AssignedGPUs") == f'"{gpu}"'  # as in HTCondor's history


def test_a_free_gpu_that_does_not_suit_is_left_for_others(pool):
    pool.join("desk", **TWO_GPUS)
    assert pool.submit(2, RequestGPUs="1", GPUsMinMemory="10000") == [("1.0", "desk")]
    assert "waits for 1 suitable GPU" in reasons(pool, "1.1")
    assert pool.submit(RequestGPUs="1") == [("2.0", "desk")]
    assert pool.finish("2.0") == []
    assert pool.finish("1.0") == [("1.1", "desk")]


def test_jobs_of_one_cluster_may_differ_in_their_gpus(pool):
    pool.join("desk", **TWO_GPUS)
    table = jobs(2, {"GPUsMinMemory": ["99999", "10000"]}, RequestGPUs="1")
    pool.send("user:ada", requests.Submit(table))
    assert pool.matches == [("1.1", "desk")]


@pytest.mark.parametrize(
    ("demand", "said"),
    [
        (
            {"GPUsMinMemory": "50000"},
            "none of the machine's GPUs suits the job, which demands GlobalMemoryMb >= "
            "GPUsMinMemory: the job asks for 50000 MB, and the best on offer is 40960 MB",
        ),
        ({"RequestGPUs": "2", "GPUsMinCapability": "8"}, "only 1 of the machine's GPUs suits"),
        ({"RequireGPUs": "Capabilty > 7"}, "Did you mean capability?"),
    ],
)
def test_the_property_that_falls_short_is_named(pool, demand, said):
    pool.join("desk", **TWO_GPUS)
    assert pool.submit(**{"RequestGPUs": "1", **demand}) == []
    assert "no known machine can ever run" in pool.answer.warnings[0]
    assert said in pool.answer.warnings[0] and said in reasons(pool, "1.0")


def test_a_gpu_of_unknown_properties_meets_no_demand(pool):
    pool.join("desk", GPUs="1", DetectedGPUs='"0"')
    assert pool.submit(RequestGPUs="1", GPUsMinMemory="1") == []
    assert "could not read their properties" in reasons(pool, "1.0")
    assert pool.submit(RequestGPUs="1", GPUsMinMemory="0", RequireGPUs="true") == [("2.0", "desk")]


def test_a_gpu_that_is_renamed_under_its_job_is_not_given_twice(pool):
    pool.join("desk", Cpus="8", GPUs="2", DetectedGPUs='"0,1"')
    pool.submit(RequestGPUs="1")
    pool.send("desktop:desk", requests.Advertise(machine(**TWO_GPUS)))
    assert pool.submit(2, RequestGPUs="1") == []
    assert len(pool.finish("1.0")) == 2


def test_rank_evicts_for_a_gpu_that_suits(pool):
    pool.join("desk", **TWO_GPUS, Rank='TARGET.Owner == "bob"', RankPreemption="true")
    pool.submit(RequestGPUs="1", GPUsMinMemory="10000")
    pool.submit(user="bob", RequestGPUs="1", GPUsMinMemory="10000")
    pool.wait(1000)
    assert "RANK" in pool.state.jobs["1.0"].attempt.stop_reason


def test_own_resources_are_counted_and_named_across_a_restart(pool):
    pool.join("plain", Cpus="8")
    pool.join("lab", **LAB)
    assert pool.submit(2, RequestFPGA="1", RequestSeats="2") == [("1.0", "lab")]
    (order,) = (one for _, one in pool.orders if isinstance(one, orders.StartJob))
    assert order.resources == (("Fpga", "f0", 1), ("Seats", "", 2))
    assert (order.ad["AssignedFpga"], order.ad["SeatsProvisioned"]) == ('"f0"', "2")
    told = reasons(pool, "1.1")
    assert "waits for 2 of Seats" in told and "needs 1 of fpga, and the machine has 0" in told
    pool.restart()
    pool.pass_time(1)
    assert pool.submit(2, RequestFpga="1") == [("2.0", "lab")]
    assert attribute(pool, "2.0", "AssignedFpga") == '"f1"'
    lab = pool.state.machines["lab"]
    listed = ads.machine_ad(lab, pool.sample, pool.state.jobs_by_machine()["lab"], 0)
    assert (listed["TotalSeats"], listed["FreeSeats"], listed["FreeFpga"]) == ("3", "1", "0")
    assert pool.finish("1.0") == [("1.1", "lab")]


def test_a_request_for_what_no_machine_lends_is_only_an_attribute(pool):
    pool.join("lab", **LAB)
    assert pool.submit(RequestRuntime="3600", RequestSeats="undefined") == [("1.0", "lab")]
    assert pool.submit(RequestSeats='"many"') == []
    assert "RequestSeats" in reasons(pool, "2.0")


def test_a_resource_that_comes_later_tells_waiting_jobs_apart(pool):
    pool.send("user:ada", requests.Submit(jobs(2, {"RequestSeats": ["4", "3"]})))
    assert pool.join("lab", **LAB) == [("1.1", "lab")]


def test_a_desktop_has_each_port_once(pool):
    pool.join("a", Cpus="8")
    table = jobs(3, {"web_ContainerPort": ["8080", "8080", "8081"]}, **WEB)
    pool.send("user:ada", requests.Submit(table))
    assert pool.matches == [("1.0", "a"), ("1.2", "a")]
    assert attribute(pool, "1.2", "web_HostPort") == "8081"
    assert "waits for port 8080" in reasons(pool, "1.1")
    assert pool.join("b") == [("1.1", "b")]
    assert pool.submit(user="bob", ContainerServiceNames='"db"', db_ContainerPort="8081") == []
    assert pool.finish("1.2") == [("2.0", "a")]
    assert pool.submit(**WEB) == []
    assert "has no valid port" in pool.answer.warnings[0]


def test_computed_limits_are_those_of_the_machine_also_after_a_restart(pool):
    pool.limits = {"net_east_limit": 1, "net_west_limit": 2}
    pool.restart()
    for name, side in (("a", "east"), ("b", "east"), ("c", "west")):
        pool.join(name, Cpus="8", Side=classad.quote(side))
    pool.submit(5, ConcurrencyLimits='strcat("NET_", TARGET.Side)')
    assert [machine for _, machine in pool.matches] == ["a", "c", "c"]
    assert "concurrency limit net_east, which has no room" in reasons(pool, "1.3")
    pool.restart()
    pool.pass_time(1)
    assert pool.submit(ConcurrencyLimits='"net_west"') == []
    assert pool.running() == ["1.0", "1.1", "1.2"]
    assert pool.finish("1.0") == [("1.3", "a")]


def test_a_computed_limit_that_is_mistyped_gets_a_warning(pool):
    pool.join("desk", Switch='"a"')
    pool.submit(ConcurrencyLimits='strcat("on_", TARGET.Switch)')
    assert not pool.answer.warnings
    pool.submit(ConcurrencyLimits='strcat("on_", TARGET.Swich)')
    assert "reads 'swich', which neither" in pool.answer.warnings[0]


def test_why_gives_a_desktops_own_words_for_what_it_lacks(pool):
    pool.join("desk", HasPrivateNetwork="false", PrivateNetworkTrouble='"no user namespaces"')
    pool.submit(Requirements="TARGET.HasPrivateNetwork")
    assert 'desk says "no user namespaces"' in reasons(pool, "1.0")


def test_a_start_delay_holds_up_only_its_own_user(pool):
    pool.join("desk", Cpus="8")
    assert pool.submit(2, NextJobStartDelay="5") == [("1.0", "desk")]
    assert pool.submit() == []
    assert "next_job_start_delay of job 1.0" in reasons(pool, "2.0")
    assert pool.submit(user="bob") == [("3.0", "desk")]
    pool.pass_time(2)
    pool.restart()
    pool.pass_time(2)
    assert pool.running() == ["1.0", "3.0"]
    pool.pass_time(1)
    assert pool.running() == ["1.0", "3.0", "1.1"]


def test_a_start_delay_is_cut_to_the_pools_longest(pool):
    pool.join("desk", Cpus="8")
    pool.submit(2, NextJobStartDelay="100000")
    pool.pass_time(599)
    assert pool.running() == ["1.0"]
    pool.pass_time(1)
    assert pool.running() == ["1.0", "1.1"]


def test_a_local_job_holds_its_computed_limit(pool):
    pool.limits = {"on_home_limit": 1}
    pool.restart()
    pool.join("home", LocalUniverseHost='"home"')
    local = {"JobUniverse": "12", "SubmitHost": '"home"'}
    assert len(pool.submit(2, ConcurrencyLimits='strcat("on_", Machine)', **local)) == 1
    assert pool.finish("1.0") == [("1.1", "home")]
