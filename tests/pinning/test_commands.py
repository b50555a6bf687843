"""lull pin and lull.simulate_pinning, as their users meet them."""

import json
import sys
from xml.etree import ElementTree

import pytest

import lull
from tests.system.site import Site

SVG = "{http://www.w3.org/2000/svg}"
SIMULATE = ("lull", "pin", "simulate")
SMALL = ("--topology", "small-2x4x2")
HYBRID = "# CPU,Core,Socket,Node\n0,0,0,0\n1,0,0,0\n2,1,0,0\n4,2,0,0\n"


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_json(site):
    one = site.run(*SIMULATE, "--json", *SMALL, "--", "-n", 2, "-c", 2)
    assert (json.loads(one.stdout), one.stderr) == ({"masks": ["0x101", "0x1010"]}, "")
    two = site.run(*SIMULATE, "--json", *SMALL, "-N2", "-n2", "-c2")
    assert json.loads(two.stdout) == {"masks": ["0x101", "0x101"], "task_nodes": [0, 1]}


def test_a_job_script_from_a_file_from_standard_input_or_from_python(site):
    script = "#SBATCH --exclusive -p main -n 2 -c 2\nsrun -c $SLURM_CPUS_PER_TASK ./sim\n"
    for given in (site.write("job.sh", script), "-"):
        found = site.run(*SIMULATE, "--json", *SMALL, "--script", given, stdin=script)
        assert json.loads(found.stdout) == {"masks": ["0x101", "0x1010"]}
        assert "no bearing on pinning here: -p." in found.stderr
    assert lull.simulate_pinning("small-2x4x2", script) == [0x101, 0x1010]
    quoted = site.run(*SIMULATE, "--json", *SMALL, "--", "srun -t 5 --ntasks-per-node 2 -c 2 ./a")
    assert quoted.stdout == found.stdout
    assert "has no srun" in site.run(*SIMULATE, "--script", "-", stdin="", status=1).stderr


def test_the_drawing_with_its_note_and_warning(site):
    site.write("desk", HYBRID)
    done = site.run(*SIMULATE, "--topology", "desk", "--", "-n3", "--cpu-bind=map_cpu:0,2,2")
    assert done.stdout.splitlines() == [
        "desk: 1 socket, 1 NUMA domain, 3 cores, 4 CPUs",
        "",
        "socket 0, NUMA domain 0",
        "  core       0  1  2",
        "  thread 0   0 1+  .",
        "  thread 1   .",
        "",
        "Each cell is a CPU, with its task. '+': and further tasks. '.': idle.",
        "",
        "TASK  NODE  CPUS  MASK",
        "0     0     0     0x1",
        "1     0     2     0x4",
        "2     0     2     0x4",
    ]
    assert "unrecorded for a machine with unlike cores and CPUs offline (3)" in done.stderr
    assert "warning: Tasks 1-2 share cores" in done.stderr


def test_a_wide_machine_is_wrapped(site):
    site.environ["COLUMNS"] = "51"
    lines = site.run("lull", "pin", "topology", "--topology", "juwels-2x24x2").stdout.splitlines()
    assert lines[5].split() == ["thread", "1", *map(str, range(48, 61))]
    assert lines[6].split() == ["core", *map(str, range(13, 24))]


def test_svg_keeps_a_name_as_text(site):
    name = "<b>&é\x1b"
    site.write(name, HYBRID)
    site.run(*SIMULATE, "--topology", name, "--svg", "a.svg", "--", "-n2", "-c1")
    root = ElementTree.parse(site.folder / "a.svg").getroot()
    assert root.findtext(f"{SVG}title").startswith("<b>&é : 1 socket")
    cells = {
        g.findtext(f"{SVG}title"): g.find(f"{SVG}rect").get("fill") for g in root.iter(f"{SVG}g")
    }
    assert list(cells) == ["CPU 0: task 0", "CPU 1: task 1", "CPU 2", "CPU 4"]
    assert len(set(cells.values())) == 3


def test_failures(site):
    assert "srun would refuse" in site.run(*SIMULATE, *SMALL, "--", "-n17", status=1).stderr
    assert "Did you mean small-2x4x2?" in (
        site.run(*SIMULATE, "--topology", "small-2x4", status=1).stderr
    )
    assert "Give --svg a file" in site.run(*SIMULATE, "--json", "--svg", "-", status=2).stderr


def test_files_that_cannot_be_used_are_named(site):
    assert "cannot write no/a.svg" in site.run(*SIMULATE, "--svg", "no/a.svg", status=1).stderr
    verify = ("lull", "pin", "verify", "--log", "absent")
    assert "needs the flags" in site.run(*verify, status=2).stderr
    assert "cannot read absent" in site.run(*verify, "--", "-n1", status=1).stderr


def test_sruns_variables_are_noted_and_a_whole_line_is_taken(site):
    site.environ |= {"SLURM_CPU_BIND": "cores", "SRUN_CPUS_PER_TASK": "2", "SLURM_CONF": "x"}
    done = site.run(*SIMULATE, "--json", *SMALL, "--", "srun", "-c", 4, "./a.out", "-n", 1)
    assert json.loads(done.stdout) == {"masks": ["0x303", "0x3030", "0xc0c", "0xc0c0"]}
    assert "from SLURM_CPU_BIND, SRUN_CPUS_PER_TASK in" in done.stderr


def test_python_takes_a_name_a_path_or_a_dict(site):
    entry = site.json("pin", "topology", *SMALL)
    path = site.folder / "small.json"
    path.write_text(json.dumps(entry), encoding="utf-16")
    for topology in ("small-2x4x2", entry, path, str(path)):
        assert lull.simulate_pinning(topology, ["-n", "2", "-c", "2"]) == [0x101, 0x1010]
    assert lull.simulate_pinning(entry, ["-n", "2", "-c", "2"], nodes=2) == [0x101, 0x101]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("small-2x4x2", ["-n", "17"]), "room for 16 of the 17 tasks"),
        (("small-2x4x2", ["--gpus=1"]), "--gpus"),
        (("small-2x4x2", None), "Give a list"),
        (("small-2x4x2", [], 0), "nodes is a number"),
        (("nowhere", []), "neither a file nor a preset"),
        ((None, []), "no list 'cpus'"),
    ],
)
def test_python_raises_lull_errors(arguments, message):
    with pytest.raises(lull.LullError, match=message):
        lull.simulate_pinning(*arguments)


def test_other_commands_do_not_load_pinning_or_grafana(site):
    load_all = "import sys, lull.commands as c; c.lull.get_command(None, ''); print(*sys.modules)"
    loaded = site.run(sys.executable, "-c", load_all)
    assert "lull.commands.pin" in loaded.stdout.split()
    assert not {"lull_pinning", "lull_dashboards", "requests"} & set(loaded.stdout.split())
