"""The pinning page's form and its bounds, without a server."""

from functools import partial
from urllib.parse import parse_qsl

import pytest

from lull_pinning.presets import PRESETS, Shape, of_shape, preset
from lull_services.web import pin_answer, pin_form

MACHINES = {name: partial(preset, name) for name in PRESETS} | {
    "huge": partial(of_shape, "huge", Shape(2, 513, 1))
}


def answer(**query):
    return pin_answer.answer(pin_form.read(query), MACHINES)


@pytest.mark.parametrize(
    ("query", "flags"),
    [
        ({"flags": "--ntasks 2 --exact -n3", "ntasks": "5"}, "-n 5 --exact"),
        ({"flags": "-n2 --cpu_bind cores -l", "cpu_bind": ""}, "-n2 -l"),
        ({"flags": "-n --gpus=1", "ntasks": "2", "hint": "x y"}, "-n 2 --gpus=1 '--hint=x y'"),
        ({"flags": "", "ntasks": "-c"}, "-n-c"),
        ({"flags": "-n  8 '", "shown": "-n 2", "ntasks": "2"}, "-n  8 '"),
        ({"flags": "-n 8", "shown": "-n 2", "ntasks": "3"}, "-n 8"),
        ({"flags": "#SBATCH -n 4", "cpu_bind": "cores"}, "#SBATCH -n 4\nsrun --cpu-bind=cores"),
        (
            {
                "flags": "#SBATCH -c2\nsrun -c $C \\\n -n 2 ./a -n 9 >out",
                "ntasks": "3",
                "nodes": "1",
            },
            "#SBATCH -c2\nsrun -c $C \\\n -n 3 -N 1 ./a -n 9 >out",
        ),
        ({"flags": "-n 8", "shown": "-n 2", "ntasks": "2", "nodes": "3"}, "-n 8 -N 3"),
    ],
)
def test_only_a_changed_control_edits_the_flags(query, flags):
    assert pin_form.read(query)["flags"] == flags


def test_the_address_holds_the_whole_form():
    form = pin_form.read({"flags": "", "masks": "1 &\n#2", "cores": "3", "view": "task"})
    assert pin_form.read(dict(parse_qsl(pin_form.address(form)[1:], True))) == form


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ({"flags": "-N 65"}, "at most 64 nodes"),
        ({"flags": "-N 64 -n 2049"}, "at most 2,048 tasks"),
        ({"machine": "jureca-2x64x2", "flags": "-N 64 -c 1"}, "at most 2,048 tasks"),
        ({"flags": "--cpu-bind=map_cpu:0*8192,1"}, "at most 8,192 entries"),
        ({"flags": "-l " * 2700}, "at most 8,000 characters"),
        ({"source": "masks", "masks": "1 " * 2049}, "at most 2,048 tasks"),
        ({"source": "masks", "masks": "0" * 20_001}, "at most 20,000 characters"),
        ({"machine": "huge"}, "at most 1,024 CPUs"),
        ({"machine": "custom", "sockets": "9999", "cores": "9999"}, "at most 1,024 CPUs"),
        ({"machine": "custom", "cores": "0"}, "Cores per socket: give a number"),
        ({"machine": "custom", "domains": "9"}, "need at least 9 cores"),
    ],
)
def test_forms_out_of_bounds_are_refused(query, problem):
    assert problem in str(answer(**query).problem)


def test_a_large_step_is_drawn_in_part():
    large = answer(machine="jureca-2x64x2", flags="-N 64 -n 2048")
    assert {block.node for block in large.blocks()} == set(range(8))
    assert len(large.rows()) == 256


def test_a_task_s_strip_has_its_cores_and_threads():
    [row] = answer(source="masks", masks="0x8006").rows()
    assert (row.cpus, row.strip) == ("1-2,15", "M1 0h2v1h-2zM7 1h1v1h-1z")


def test_the_submit_lines_start_as_many_tasks_as_srun():
    assert answer(flags="srun -c 4 ./a.out").submit_lines()[0] == "ntasks = 4\ncpus_per_task = 4"


@pytest.mark.parametrize(
    "pasted",
    [
        "srun -n 2 \\\n  -c 4 \\\n  ./sim -n 9",
        "srun -n 2 \\\r\n-c 4 \\\r\n./sim -n 9\r\n",
        "srun -n 2 \\   -c 4 \\ ./sim -n 9",  # as a browser puts it into a field
        "srun -n 2\\ -c 4 ./sim -n 9",
        "# a step\nsrun -n '2' 2>err -c \"4\" ./sim -n 9 > out 2>&1 & # -n 3\nwait",
        "srun -n\xa02 -c 4 -- ./sim -n 9 | tee out",
    ],
)
def test_a_pasted_command_is_read_as_a_shell_reads_it(pasted):
    found = answer(flags=pasted)
    assert (found.problem, found.args) == (None, ("-n", "2", "-c", "4"))
    assert found.notes == (
        "Taken for the program and its arguments, and not for flags: './sim -n 9'.",
    )


@pytest.mark.parametrize(
    "typo",
    [
        *("\u2013c 6", "\u2014exact", "\u2212c 6", "\u200b-c 6", "c 6", "c6", "6", "N 2"),
        *("cpu-bind=cores", "cpu_bind cores", "exact", "exclusive", "mem 4G", "cpus-per-task 6"),
        "--cpu-bind=verbose, cores",
    ],
)
def test_a_program_that_looks_like_a_flag_is_refused(typo):
    found = answer(flags=f"srun -n 2 {typo} ./sim")
    assert found.placement is None and "looks like a flag" in str(found.problem)


@pytest.mark.parametrize("program", ["R -f a.R", "time ./sim", "nice ./sim", "./c 6", "$EXE", "a"])
def test_other_programs_are_taken(program):
    assert answer(flags=f"srun -n 2 {program}").args == ("-n", "2")


@pytest.mark.parametrize(
    ("pasted", "problem"),
    [
        ("srun -n 2\n-c 4 ./sim", "ends the command before '-c'"),
        ("srun -n 2 \\ \n-c 4 ./sim", "A space follows"),
        ("srun -n 2 ./a : -n 4 ./b", "several parts"),
        ("srun -n 2 './a -c 4", "never closed"),
    ],
)
def test_a_paste_that_is_not_one_whole_command_is_refused(pasted, problem):
    assert problem in str(answer(flags=pasted).problem)


def test_the_first_of_several_steps_is_drawn_and_edited():
    found = answer(flags="srun -n 2 ./a; srun -n 4 ./b", ntasks="3")
    assert found.args == ("-n", "3") and "this is the first" in found.notes[0]


def test_a_control_keeps_the_program_and_a_typo():
    assert pin_form.read({"flags": "srun -n 2 ./a", "ntasks": "3"})["flags"] == "srun -n 3 ./a"
    assert "looks like a flag" in str(answer(flags="srun -n 2 c 6", ntasks="3").problem)
