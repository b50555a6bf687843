"""What Lull cannot honour is refused, and so is a line that only resembles a command."""

import pytest

from lull.submit.job_edits import Changes
from lull_formats.errors import InputError
from lull_formats.submit import Options
from lull_formats.table import Table
from lull_services.scheduler.rules import checks
from tests.formats.submit.recorded_submits import submit

LACKING = """
    machine_count = 2
    grid_resource = batch slurm
    ec2_tag_Name = x
    transfer_plugins = box = box.py
    use_x509userproxy = true
    x509userproxy = /tmp/x509
    box_oauth_permissions = read
    executable = https://example.org/prog
    output = s3://bucket/out
    transfer_input_files = a, osdf:///b
    +MaxHosts = 4
    +JobUniverse = 11
    +TransferInput = "a,osdf:///b"
"""
ASKING_NOTHING = """
    container_image =
    container_image = ""
    noop_job = false
    noop_job = No # for now
    machine_count = 1
    periodic_vacate = False
    request_licenses = 0
    transfer_output = true
    max_transfer_input_mb = -1
    use_x509userproxy = false
    arguments = https://example.org/a
    +WantDocker = false
    +ContainerImage = undefined
    +MinHosts = 1
    +JobUniverse = 5
    +RequestRuntime = 3600
"""


def lines_of(text):
    return [line.strip() for line in text.strip().splitlines()]


@pytest.mark.parametrize("line", lines_of(LACKING))
def test_what_lull_cannot_honour_is_refused(line, tmp_path):
    with pytest.raises(InputError) as refusal:
        submit(tmp_path, f"executable = prog\n{line}\nqueue\n")
    assert str(refusal.value).startswith(f"job.sub, line 2: {line.split()[0]}: Lull ")
    assert refusal.value.suggestion


@pytest.mark.parametrize("line", lines_of(ASKING_NOTHING))
def test_a_value_that_asks_for_nothing_is_taken(line, tmp_path):
    submission = submit(tmp_path, f"executable = prog\n{line}\nqueue\n")
    assert len(submission.warnings) == ("#" in line)


@pytest.mark.parametrize(
    "lines",
    [
        "use_scitokens = $(x)\nqueue x in (false true)",
        "queue use_scitokens in (false true)",
        "queue\nuse_scitokens = true\nqueue",
    ],
)
def test_what_only_a_later_job_asks_for_is_refused(lines, tmp_path):
    with pytest.raises(InputError, match="use_scitokens: Lull cannot honour 'true'"):
        submit(tmp_path, f"executable = prog\n{lines}\n")


@pytest.mark.parametrize(
    ("name", "text"),
    [("MaxHosts", "4"), ("GridResource", '"batch slurm"'), ("In", '"ftp://a/b"')],
)
def test_an_edit_or_a_request_by_hand_is_no_way_around(name, text):
    with pytest.raises(InputError, match=f"{name}: Lull cannot"):
        Changes.of([(name, text)])
    ads = Table(1, {"Cmd": '"/bin/true"', name: text})
    with pytest.raises(checks.Refusal, match="Lull cannot"):
        checks.check_jobs(ads, None)
    with pytest.raises(checks.Refusal, match="Lull cannot"):
        checks.check_edit(ads, 0, {name: text})
    checks.check_edit(ads, 0, {"JobPrio": "1"})  # a job that an earlier version has queued


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("transfer_imput_files", "transfer_input_files"),
        ("transfer_input_file", "transfer_input_files"),
        ("Requirement", "requirements"),
        ("enviroment", "environment"),
        ("get_env", "getenv"),
        ("imput", "input"),
        ("lgo", "log"),
        ("max_retry", "max_retries"),
        ("request_cpu", "request_cpus"),
        ("request_memroy", "request_memory"),
        ("request_ram", "request_memory"),
        ("contianer_image", "container_image"),
    ],
)
def test_a_near_miss_is_refused_with_the_right_spelling(name, meant, tmp_path):
    cause = f"{name} is not a submit command, and no macro uses it"
    said = f"job.sub, line 2: {cause}. Did you mean {meant}?"
    with pytest.raises(InputError) as refusal:
        submit(tmp_path, f"executable = prog\n{name} = $({name}) 1\nqueue\n")
    assert str(refusal.value) == said


def test_a_misspelt_executable_is_named_as_the_cause(tmp_path):
    with pytest.raises(InputError, match=r"line 1: .*Did you mean executable"):
        submit(tmp_path, "exectuable = prog\nqueue\n")


@pytest.mark.parametrize("options", [Options(before=["ouput=o"]), Options(commands={"ouput": "o"})])
def test_a_near_miss_from_a_command_line_or_a_program(options, tmp_path):
    with pytest.raises(InputError, match="Did you mean output"):
        submit(tmp_path, "executable = prog\nqueue\n", options=options)
    used = submit(tmp_path, "executable = prog\narguments = $(ouput)\nqueue\n", options=options)
    assert used.ads.cell("Args", 0) == '"o"'


@pytest.mark.parametrize(
    "lines",
    [
        "outputs = a\narguments = $(outputs)\nqueue",
        "outputs = a\nif false\narguments = $(outputs)\nendif\nqueue",
        "outputs = a\nif defined outputs\nendif\nqueue",
        "request_time = 5\nvm_size = 2\n+Size = $(request_time) * $(vm_size)\nqueue",
        "queue inputs,request_mem,vm_type from (a 2 c)",
        "queue from table (\nouput,errors\na,b\n)",
        "outputdir = a\ninput2 = b\nmy_executable = c\nlag = 3\nqueue",
        "shell = true\nargs = a\nqueue",
    ],
)
def test_macros_and_columns_are_no_near_misses(lines, tmp_path):
    assert submit(tmp_path, f"executable = prog\n{lines}\n").ads.count == 1
