import pytest

from lull.submit import submission
from lull_formats.errors import InputError
from lull_pinning import compact, grids
from lull_pinning.cpu_grant import cpus_of, grant, job_args
from lull_pinning.flags import submit_commands
from lull_pinning.presets import PRESETS, preset
from lull_pinning.simulation import simulate

UNLIKE = "0/0:0,2+1,3 0/0:4-7"  # two cores with two threads, and four with one


def submitted(tmp_path, text):
    (tmp_path / "job.sub").write_text(f"executable = /bin/true\n{text}")
    return submission.from_file(str(tmp_path / "job.sub")).expand(1)


@pytest.mark.parametrize("name", PRESETS)
def test_a_topology_survives_its_compact_form(name):
    assert compact.read(compact.write(preset(name)), name) == preset(name)


@pytest.mark.parametrize(
    ("taken", "flags", "granted"),
    [
        (0, "-n 2", "0/0:0+1"),
        (0, "-n 2 --cpu-bind=cores", "0/0:0,2+1,3"),
        (0, "-c 1", "0/0:0+1"),
        (0b1, "-n 4", "0/0:2+3 0/0:4-5"),
        (0b1, "-n 7", ""),
        (0, "-n 2 --cpu-bind=map_cpu:7", "0/0:0+1 0/0:7"),
        (0b10000, "--cpu-bind=rank_ldom", ""),
    ],
)
def test_what_a_job_is_given(taken, flags, granted):
    assert grant(UNLIKE, taken, flags) == granted


@pytest.mark.parametrize("name", PRESETS)
def test_the_standard_grid_fits_and_stays_inside_its_grant(name):
    for case in grids.standard(preset(name)):
        granted = grant(compact.write(preset(name)), 0, " ".join(case))
        assert not any(
            mask & ~cpus_of(granted) for mask in simulate(compact.read(granted), case).masks
        )


def test_flags_become_submit_lines_and_come_back(tmp_path):
    commands = submit_commands(
        ["-l", "-n4", "-c", "2", "-m", "block:block", "--hint=multithread"], 4
    )
    lines = "".join(f"{name} = {value}\n" for name, value in commands.items())
    ad = submitted(tmp_path, f"{lines}queue").ads.row(0)
    flags = '"--ntasks=4 --cpus-per-task=2 --distribution=block:block --hint=multithread"'
    assert (ad["PinFlags"], ad["RequestCpus"]) == (flags, "8")
    assert submitted(tmp_path, f"{lines}request_cpus = 3\nqueue").ads.row(0)["RequestCpus"] == "3"


@pytest.mark.parametrize(
    "line", ["ntasks = 0", "cpu_bind = boards", "hint = a b", "distribution = x"]
)
def test_a_bad_value_is_refused_with_its_line(tmp_path, line):
    with pytest.raises(InputError, match=f"line 2: {line.split()[0]}: "):
        submitted(tmp_path, f"{line}\nqueue")


def test_a_files_own_macros_pin_nothing(tmp_path):
    text = "ntasks = 3\ndistribution = normal\narguments = $(distribution)\nqueue $(ntasks)"
    found = submitted(tmp_path, text)
    assert (found.ads.count, found.ads.has("PinFlags")) == (3, False)
    assert "starts no tasks" in found.warnings[0]


def test_commands_that_contradict_each_other_are_refused(tmp_path):
    with pytest.raises(InputError, match="--ntasks-per-core=2 is above --threads-per-core=1"):
        submitted(tmp_path, "ntasks = 2\nntasks_per_core = 2\nthreads_per_core = 1\nqueue")


@pytest.mark.parametrize(("more", "tasks"), [("", 4), ("ntasks = 3", 3)])
def test_ntasks_per_node_gives_the_tasks_of_the_one_machine(tmp_path, more, tasks):
    ad = submitted(tmp_path, f"ntasks_per_node = 4\ncpus_per_task = 2\n{more}\nqueue").ads.row(0)
    assert ad["PinFlags"] == f'"--ntasks={tasks} --cpus-per-task=2"'
    assert ad["RequestCpus"] == str(2 * tasks)


def test_a_line_of_a_slurm_script_draws_a_warning(tmp_path):
    found = submitted(tmp_path, "#SBATCH --ntasks=4\nqueue")
    assert "line 2: #SBATCH lines are comments" in found.warnings[0]
    assert not found.ads.has("PinFlags")


def test_more_tasks_than_one_machine_may_have_are_refused(tmp_path):
    with pytest.raises(InputError, match="ntasks cannot exceed ntasks_per_node"):
        submitted(tmp_path, "ntasks = 8\nntasks_per_node = 4\nqueue")


def test_a_job_with_cpus_per_task_alone_has_one_task():
    assert simulate(compact.read("0/0:0+1"), job_args("--cpus-per-task=1")).masks == [0b11]
