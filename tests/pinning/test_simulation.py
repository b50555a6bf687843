"""What the recordings do not show: spellings, refusals by name, odd machines and warnings."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lull_pinning import command_line
from lull_pinning.advice import warnings
from lull_pinning.errors import PinningError, Refusal
from lull_pinning.masks import members
from lull_pinning.presets import preset
from lull_pinning.simulation import simulate
from lull_pinning.topology import Cpu, assemble, cpu_mask

SMALL = preset("small-2x4x2")


def machine(*sockets):
    """Each socket is a list of its cores' thread counts."""
    places = [
        (socket, core, thread)
        for socket, cores in enumerate(sockets)
        for core, threads in enumerate(cores)
        for thread in range(threads)
    ]
    return assemble("odd", [Cpu(*place, number, place[0]) for number, place in enumerate(places)])


def cpus(topology, flags):
    return [members(mask) for mask in simulate(topology, flags.split()).masks]


@pytest.mark.parametrize(
    "flags",
    [
        "-n4 -c2 --cpu-bind threads -mblock:fcyclic",
        "--ntasks=4 --cpus-per-task 2 --cpu_bind=v,thread --distribution *:fcyclic",
        "-l -n 9 -n 4 -c 2 --cpu-bind=threads,verbose -m block:fcyclic:*",
    ],
)
def test_other_spellings(flags):
    assert cpus(SMALL, flags) == [[0, 4], [8, 12], [1, 5], [9, 13]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-n 2 --overcommit", "'--overcommit' is not modelled"),
        ("--cpus-per-gpu=2", "'--cpus-per-gpu=2' is not modelled"),
        ("-n 4 -w node[1-2]", "'-w' is not modelled where it decides the number of nodes. Add -N"),
        ("-N 1 --gpus-per-task=1", "the number of nodes or tasks. Add -N and -n"),
        ("--exclusive --overlap", "--exclusive or --overlap, and not both"),
        ("--partiton=main", "'--partiton=main' is not an option of srun"),
        ("--array=1-3", "'--array=1-3' is not an option of srun"),
        ("-un4", "'-un4' is not an option of srun"),
        ("-p -n 4", "-p needs a value"),
        ("-n 9 --hint=nomultithread", "16 CPUs, of which --hint=nomultithread leaves 8 usable"),
        ("-n 9 --threads-per-core=1", "or add nodes, or leave out --threads-per-core=1."),
        ("--ntasks-per-node=17", "17 tasks. Lower --ntasks-per-node or -c."),
        ("-B 2:2:1", "'-B' is not modelled"),
        ("-m arbitrary", "'--distribution=arbitrary' is not modelled"),
        ("-m block,Pack", "'--distribution=block,Pack' is not modelled"),
        ("--cpu-bind=boards", "'--cpu-bind=boards' is not modelled"),
        ("--hint=fast", "memory_bound, not 'fast'"),
        ("--cpu-bind=map_ldom:2", "NUMA domain 2, and the machine has only 0-1"),
        ("--cpu-bind=mask_cpu:0x0", "hex masks other than 0, not '0x0'"),
        ("--cpu-bind=map_cpu:1*0", "'*' in map_cpu takes a number"),
        ("--cpu-bind=map_cpu:", "decimal numbers"),
        ("-N 2-4", "'--nodes=2-4' is not modelled"),
        ("-n 0", "--ntasks takes a number"),
        ("-n", "-n needs a value"),
        ("-n 2 ./a.out", "'./a.out' is not a flag"),
    ],
)
def test_what_is_not_understood_is_named(flags, message):
    with pytest.raises(PinningError, match=re.escape(message)):
        simulate(SMALL, flags.split())


def test_a_pasted_line_loses_srun_and_its_program():
    line = "/usr/bin/srun -n 2 -p main --exact ./a.out -c 4"
    assert command_line.read(line.split()).flags == ["-n", "2", "-p", "main", "--exact"]


def test_the_number_of_nodes():
    assert simulate(SMALL, [], nodes=3).task_nodes == [0, 1, 2]
    assert simulate(SMALL, ["-N2", "-n3"]).task_nodes == [0, 0, 1]
    few = simulate(SMALL, ["-N4", "-n2"])
    assert few.task_nodes == [0, 1]
    assert few.notes == ["There are fewer tasks than nodes, so the step uses 2 of the 4."]


def test_flags_without_effect_are_noted():
    assert simulate(SMALL, ["--cpu-bind=cores"]).notes == []
    assert "drops --hint" in simulate(SMALL, ["--cpu-bind=cores", "--hint=multithread"]).notes[0]
    assert "obsolete" in simulate(SMALL, ["--cpu-bind=rank"]).notes[0]


def test_performance_and_efficiency_cores():
    hybrid = machine([2, 2, 1, 1, 1, 1])
    assert cpus(hybrid, "-n 4 -c 2") == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert cpus(hybrid, "-n 6") == [[0, 1], [2, 3], [4], [5], [6], [7]]
    assert cpus(hybrid, "-n 3 -c 2 --hint=nomultithread") == [[0, 2], [4, 5], [6, 7]]
    assert "unrecorded for a machine with unlike cores" in simulate(hybrid, []).notes[0]
    with pytest.raises(Refusal, match="room for 8 of the 9 tasks"):
        simulate(hybrid, ["-n9"])


@settings(max_examples=200, deadline=None, database=None)
@given(
    st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=4), min_size=1, max_size=3),
    st.integers(1, 8),
    st.integers(1, 4),
    st.sampled_from(["block:block", "cyclic", "*:fcyclic", "plane=2"]),
    st.sets(
        st.sampled_from(["-N2", "--cpu-bind=cores", "--hint=nomultithread", "--ntasks-per-core=1"])
        | st.just("--ntasks-per-socket=1")
    ),
)
def test_on_any_machine_every_task_gets_cpus_that_exist(sockets, tasks, each, order, more):
    topology = machine(*sockets)
    try:
        masks = simulate(topology, [f"-n{tasks}", f"-c{each}", f"-m{order}", *more]).masks
    except Refusal as refusal:
        assert refusal.reason == "too-many-cpus"
    else:
        assert len(masks) == tasks
        assert all(mask and not mask & ~cpu_mask(topology.cpus) for mask in masks)


@pytest.mark.parametrize(
    ("flags", "starts"),
    [
        ("-n 4 -c 2", []),
        ("-n 16", []),
        ("-N 2 -n 2 -c 2", []),
        ("-n 4 -c 1 --cpu-bind=cores", ["Tasks 0-3 share cores while other cores are idle"]),
        ("-n 3 --cpu-bind=map_cpu:0,1,8", ["Tasks 0,2 share cores"]),
        ("-n 4", ["Tasks 0-3 span NUMA domains"]),
        ("-n 2 --cpu-bind=mask_cpu:0x11,0x1", ["Tasks 0-1 share", "Task 0 spans NUMA domains"]),
    ],
)
def test_warnings(flags, starts):
    found = warnings(simulate(SMALL, flags.split()), flags.split())
    assert [text[: len(start)] for text, start in zip(found, starts, strict=True)] == starts


@pytest.mark.parametrize(
    ("flags", "ending"),
    [
        ("-n 2 -c 8 -m block:fcyclic --cpu-bind=cores", "Try -m block:cyclic."),
        ("-n 4", "Try --cpu-bind=cores."),
        ("-n 4 -c 1 --cpu-bind=cores", "Try --ntasks-per-core=1."),
        ("-n 1 -c 16 --cpu-bind=cores", "far away."),
    ],
)
def test_advice_is_what_helps(flags, ending):
    [warning] = warnings(simulate(SMALL, flags.split()), flags.split())
    assert warning.endswith(ending)
