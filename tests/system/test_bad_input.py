"""A mistake gets its place, its cause and a next step, and changes nothing."""

import pytest

TRUE = "executable = /bin/true\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "executable = absent\nqueue",
            ["line 1", "Can't access executable file absent", "would be"],
        ),
        (f"{TRUE}notification = eror", ["line 2", "'eror'", "Did you mean error?"]),
        (f"{TRUE}queue\nrequirements = Memory >\nqueue", ["line 3", "ends too early", "belongs"]),
        (f"{TRUE}universe = vanila\nqueue", ["line 2", "'vanila'", "Did you mean vanilla?"]),
        (f"{TRUE}initialdir = absent\nqueue", ["line 2", "No such directory", "Create it"]),
    ],
)
def test_a_broken_submit_file_queues_nothing(shared, pool, text, said):
    before = pool.submit({"executable": "/bin/true"}).id
    shared.write("bad.sub", text)
    message = shared.run("condor_submit", "bad.sub", status=1).stderr
    assert message.startswith(f"\nERROR: bad.sub, {said[0]}: ")
    assert [part for part in said if part not in message] == []
    assert pool.submit({"executable": "/bin/true"}).id == before + 1


def test_a_log_that_cannot_be_written_is_refused(shared, pool):
    said = shared.run("lull", "submit", "-", stdin=f"{TRUE}log = .\nqueue", status=1).stderr
    assert "Is a directory" in said
    assert pool.queue() == []


@pytest.mark.parametrize("command", ["condor_q", "condor_status", "condor_history", "condor_rm"])
def test_a_broken_constraint(shared, command):
    done = shared.run(command, "-constraint", "Memory >", status=1)
    assert done.stdout == ""
    assert done.stderr.startswith("Error: the expression 'Memory >' ends too early. ")


def test_a_broken_config_leaves_a_running_pool_as_it_was(shared, pool):
    shared.write("bad.conf", "NUM_CPUS = 1\nSTART = (KeyboardIdle > 5\n")
    said = shared.run("lull", "up", "-d", "--desktop", "new=bad.conf", status=1).stderr
    assert "bad.conf, line 2: START: " in said
    shared.run("lull", "up", "-d")
    assert [machine.name for machine in pool.machines()] == ["desk1"]


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("condor_q -nobach", 1, "unrecognized argument -nobach. Did you mean -nobatch?"),
        ("condor_q -pool other", 1, "no pool is called 'other'"),
        ("lull info --pool other", 1, "no pool is called 'other'"),
        ("lull wait --timeout nan", 1, "not a timeout"),
        ("lull wait 999", 1, "there is no job 999"),
        ("lull events --job 1.x", 1, "'1.x' is not a job's id"),
        ("lull history caf\udce9", 0, ""),
        ("lull q --bogus", 2, "No such option"),
    ],
)
def test_mistakes_on_the_command_line(shared, words, status, said):
    assert said in shared.run(*words.split(), status=status).stderr


def test_output_to_a_full_disk(shared):
    said = shared.run("sh", "-c", "condor_q > /dev/full", status=1).stderr
    assert said == "Error: [Errno 28] No space left on device\n"
