"""Job scripts as people write them. What Slurm does with their flags is in test_recordings.py."""

import re

import pytest

from lull.client.pinning import simulate_pinning
from lull_formats.errors import InputError
from lull_pinning import command_line
from lull_pinning.comparison import Observation, TaskMask, compare
from lull_pinning.errors import PinningError
from lull_pinning.presets import preset
from lull_pinning.simulation import GPUS_ASSUMED, simulate

SMALL = preset("small-2x4x2")
SCRIPT = """\
#!/bin/bash -l
#SBATCH --job-name="a b"   # it's named
#SBATCH -A lab -p batch --time=01:00:00
#SBATCH --output=out.%j --array=1-3 --requeue -W
#SBATCH --nodes=2
#SBATCH --ntasks-per-node 4
#SBATCH --cpus-per-task=2
##SBATCH --hint=nomultithread
# SBATCH --ntasks=1

module load gcc
cat > input <<'END'
don't srun -n 99
END
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1} OMP_PLACES=cores
echo "started at $(date +%T) on `hostname`"
#SBATCH --ntasks=3
time srun -c $OMP_NUM_THREADS --cpu-bind=threads \\
    --mpi=pmix -o "log.$SLURM_JOB_ID" ./sim -n "$(nproc)" > out 2>&1
exit
"""


def command_of(text):
    return command_line.read_text(text).on(SMALL)


def placed(text):
    placement = simulate(SMALL, command_of(text).flags)
    return placement.masks, placement.task_nodes


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_whole_script_comes_to_one_srun_line(line_end):
    text = SCRIPT.replace("\n", line_end)
    assert placed(text) == placed("-N 2 -n 8 -c 2 --cpu-bind=threads")
    notes = " ".join(command_of(text).notes())
    for said in (
        "srun also takes --nodes=2 --ntasks=8 --ntasks-per-node=4.",
        "sbatch ignores the #SBATCH lines that follow",
        "'$OMP_NUM_THREADS' is taken to be '2'",
        "--job-name, -A, -p, --time, --output, --array, --requeue, -W.",
        "Without --exclusive",
    ):
        assert said in notes


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("#SBATCH -n 3 -c 2", "-n 3 -c 2"),
        ("#SBATCH -N 1 #SBATCH -n 3", "-n 3"),  # as a field of one line has it
        ("#SBATCH -n 20\nmpirun ./a", "-N 2 -n 20"),
        ("sbatch -N 2 -n 3 job.sh", "-N 2 -n 3"),
        ("salloc -N 2 -n 6 srun -c 2 ./a", "-N 2 -n 6 -c 2"),
        ("srun -n 8 --ntasks-per-node=4 ./a", "-N 2 -n 8"),
        ("#SBATCH -N 2\nsrun -n $(( SLURM_NNODES * 3 - 1 )) ./a", "-N 2 -n 5"),
        ("OPTIONS='-n 2 -c 4'\nsrun $OPTIONS ./a", "-n 2 -c 4"),
        ("SLURM_CPU_BIND=cores srun -n 3 ./a", "-n 3 --cpu-bind=cores"),
        ("N=2\nN=5 srun -n $N ./a", "-n 2"),
        ("N=2\nN=5 ./prepare\nsrun -n $N ./a", "-n 2"),
        ("#SBATCH -n 2 -c 4\nunset SLURM_CPUS_PER_TASK\nsrun ./a", "-n 2"),
        ("for f in *.in; do\n srun -n 3 ./a $f\ndone", "-n 3"),
        ("#SBATCH -n 2 -x node7\nsrun --exclusive ./a", "-n 2 --exact"),
        ("#SBATCH -n 4 -c 4 --gres=gpu:4\nsrun ./a", "-n 4 -c 4"),
    ],
)
def test_what_a_script_comes_to(text, flags):
    assert placed(text) == placed(flags)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("srun -c $SLURM_CPUS_PER_TASK ./a", "from '$SLURM_CPUS_PER_TASK', which is not known"),
        ("N=$(nproc)\nsrun -n ${N:-2} ./a", "which is not known"),
        ("N=2\nif x; then N=4; fi\nsrun -n $N ./a", "from '$N', which is not known"),
        ("for N in 1 2; do srun -n $N ./a; done", "from '$N', which is not known"),
        ("N=2\nsrun -n '$N' ./a", "from '$N'"),
        ("srun -n $((1 / 0)) ./a", "which is not known"),
        ("srun $OPTIONS -n 2 ./a", "may hold flags or the program"),
        ("if x; then\nexport SLURM_HINT=multithread\nfi\nsrun ./a", "srun reads SLURM_HINT"),
        ("export SLURM_OVERCOMMIT=1\nsrun ./a", "SLURM_OVERCOMMIT is not modelled"),
        ("#SBATCH --cpu-bind=cores", "sbatch has no --cpu-bind"),
        ("#SBATCH --ntask=2", "not an option of sbatch"),
        ("#SBATCH -O", "'-O' is not modelled"),
        ("#SBATCH -J 'a", "never closed"),
        ("#SBATCH -n 1\n#SBATCH hetjob\n#SBATCH -n 2", "several parts"),
        ("#SBATCH -N 1 -n 9 --hint=nomultithread", "sbatch would refuse this: a node has 16 CPUs"),
        ("#SBATCH -n 2 --hint=nomultithread\nsrun -c 8 ./a", "--hint=nomultithread leaves 8"),
        ("#SBATCH -n 2\nmpirun ./a\nnumactl -l srun -n 1 ./b", "srun is run by 'numactl'"),
    ],
)
def test_what_cannot_be_known_is_refused(text, problem):
    with pytest.raises(PinningError, match=re.escape(problem)):
        placed(text)


@pytest.mark.parametrize("gpus", ["--gres=gpu:4", "--gpus-per-node=4", "-N 1 --gpus-per-task=1"])
@pytest.mark.parametrize(("cpus", "is_assumed"), [(2, True), (4, False)])
def test_a_gpu_script_is_drawn_with_what_is_assumed(gpus, cpus, is_assumed):
    script = f"#SBATCH {gpus}\n#SBATCH --ntasks-per-node=4\n#SBATCH -c {cpus}\nsrun ./a"
    assert placed(script) == placed(f"-n 4 -c {cpus}")
    assert (GPUS_ASSUMED in simulate(SMALL, command_of(script).flags).notes) == is_assumed
    assert "Passed over" not in " ".join(command_of(script).notes())


def test_cores_near_a_gpu_are_no_difference_from_the_simulation():
    seen = Observation([TaskMask(0, 0x8080)])
    assert compare("m", SMALL, ["-n1", "-c2"], seen).verdict == "different"
    assert compare("m", SMALL, ["-n1", "-c2", "--gres=gpu:1"], seen).verdict == "not modelled"


def test_the_first_of_several_steps_is_shown_only_where_that_can_be_said():
    script = "#SBATCH -n 4\nsrun -c 2 ./a\nsrun -n 1 ./b"
    assert placed(script) == placed("-n 4 -c 2")
    assert "2 srun commands, and this is the first" in command_of(script).notes()[0]
    with pytest.raises(InputError, match="several srun commands"):
        simulate_pinning("small-2x4x2", script)
    with pytest.raises(PinningError, match="Give one srun command"):
        command_line.read_line("srun -n 2 ./a; srun -n 4 ./b")
