"""Jobs on a Windows desktop, and the commands there. All of it runs under Wine."""

import json
import subprocess

import pytest

from lull_formats.transfer import output_archive
from tests import url_servers, wine
from tests.system.office import mixed_pool
from tests.waiting import wait_until

pytestmark = pytest.mark.timeout(600)  # the first run fetches Python and its packages

SITUATION_3 = """\
// condor_config file
if (KeyboardIdle < 10)
NUM_CPUS = 2
else
NUM_CPUS = 8
endif
"""
# It and its child each count in a file outside their folder, until a third file appears.
COUNTER = """
import os, subprocess, sys, time, win32process as p
folder, *is_child = sys.argv[1:]
child = is_child or subprocess.Popen([sys.executable, __file__, folder, "child"])
while not os.path.exists(f"{folder}/done"):
    with open(f"{folder}/{'child' if is_child else 'parent'}", "a") as file:
        file.write(".")
    time.sleep(0.02)
is_child or print("idle:", p.GetPriorityClass(p.GetCurrentProcess()) == p.IDLE_PRIORITY_CLASS)
"""
SAVER = """
import os, pathlib, sys, time
diary, state = pathlib.Path(sys.argv[1]), pathlib.Path("deep/state")
print(sys.argv[2], flush=True)
with diary.open("a") as file:
    file.write(state.read_text() if state.exists() else "new ")
if not state.exists():
    state.parent.mkdir()
    state.write_text("saved ")
    sys.exit(85)
if diary.read_text() == "new saved ":
    time.sleep(99)
"""
REPORTER = """
import os, subprocess, sys, time
chirp = [sys.executable, "-c", "from lull.condor.chirp import main; main()"]
print("chirp gave", subprocess.call([*chirp, "set_job_attr", "ChirpStep", "1"]), flush=True)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.1)
print("last")
"""
RIGHTS = """
import psutil, win32security
from lull_workers.system.windows import rights
for others in ("(A;OICI;0x1301bf;;;AU)", "(A;OICI;0x1200a9;;;BU)(A;OICIIO;GA;;;CO)"):
    descriptor = rights.attributes(rights.PRIVATE + others).SECURITY_DESCRIPTOR
    win32security.GetFileSecurity = lambda *_: descriptor  # Wine keeps no such list for a folder
    print(rights.is_open_to_users("."))
rights.lower_priority()
print(psutil.Process().nice() == psutil.IDLE_PRIORITY_CLASS)
"""
TWO_CASES = """
import hashlib, io, pathlib, sys
from lull_formats.transfer import delivery, plans
archive, folder = pathlib.Path(sys.argv[1]).read_bytes(), sys.argv[2]
to = plans.Destination(folder, "/dev/null", "/dev/null", {}, None)
unpacker = delivery.Unpacker("1.0", 1, hashlib.sha256(archive).hexdigest(), to)
unpacker.unpack(io.BytesIO(archive), only_streams=False)
print(*unpacker.receipt().notes)
"""
UNFREEZABLE = """
import subprocess, sys
from lull_workers.system.windows import job_object
waiting = [sys.executable, "-S", "-c", "import sys; sys.stdin.read()"]
child = subprocess.Popen(waiting, stdin=subprocess.PIPE)
(job := job_object.JobObject()).add(child._handle)
job_object.ntdll.NtSuspendProcess = lambda process: 0xC0000022  # access is denied
try:
    job.freeze(child.pid)
except OSError as error:
    print(error)
"""


def count(office, folder, more=""):
    job = office.submit_from_linux(folder, COUNTER, f"'{wine.on_windows(folder)}'", more=more)
    wait_until(lambda: all(counts(folder)))
    return job


def counts(folder):
    return [len(f.read_text()) if (f := folder / n).exists() else 0 for n in ("parent", "child")]


def goes_on(folder):
    before = counts(folder)
    wait_until(lambda: all(now > then for then, now in zip(before, counts(folder), strict=True)))


def stands_still(office, folder):
    """Whether the counts stay the same during three commands, enough time for dozens of counts."""
    before = counts(folder)
    for _ in range(3):
        office.ask("status")
    return counts(folder) == before


@pytest.fixture(scope="module")
def office(module_site, tmp_path_factory):
    with mixed_pool(module_site, tmp_path_factory.mktemp("windows")) as office:
        yield office


def test_a_logon_without_a_watcher_counts_as_the_owner(office):
    assert "takes no jobs" in office.unwatched
    assert "no watcher reports" in office.unwatched


def test_a_batch_file_is_submitted_there_and_its_files_return(office):
    (folder := office.desktop.drive_c / "my jobs").mkdir()
    (folder / "data").mkdir()
    (folder / "data/in.txt").write_bytes(b"one\r\n\x1atwo\n")
    (folder / "show.py").write_text(
        "import json, os, shutil, sys\n"
        "os.mkdir('results'); shutil.copy('data/in.txt', 'results/\\xe4.txt')\n"
        "print(json.dumps([sys.argv[1:], os.environ['PATH']]))\n"
    )
    (folder / "run it.bat").write_text(
        f'@"{office.python}" show.py %*\n@exit /b 3\n', newline="\r\n"
    )
    (folder / "job.sub").write_text(
        "executable = C:\\my jobs\\run it.bat\ntransfer_input_files = data, .\\show.py\n"
        "arguments = \"'two words' a&b C:\\dir\\ '' ^\"\nenvironment = Path=C:\\only\n"
        "transfer_output_files = results\noutput = logs\\out.txt\nerror = NUL\nqueue\n",
        newline="\r\n",
    )

    (submitted,) = office.desktop.in_turn(["submit", "job.sub", "--json"], cwd=folder)
    job = f"{json.loads(submitted)['cluster']}.0"
    requirements = office.server.run("condor_q", job, "-af:r", "Requirements").stdout
    assert 'TARGET.OpSys == "WINDOWS"' in requirements
    wait_until(lambda: office.job(job, "ExitCode") == 3)
    commands = (["q"], ["fetch", job], ["logs", job], ["status"], ["acct", "--json"])
    queue, _, logs, status, bill = office.desktop.in_turn(*commands)
    assert "run it.bat" in queue and "win1" in status
    assert (folder / "results/ä.txt").read_bytes() == b"one\r\n\x1atwo\n"
    assert json.loads(logs) == [["two words", "a&b", "C:\\dir\\", "", "^"], "C:\\only"]
    assert [row["jobs"] for row in json.loads(bill) if row["user"] == "ada"] == [1]


def test_output_is_followed_and_attributes_are_set_but_a_shell_is_refused(office, tmp_path):
    job = office.submit_from_linux(tmp_path, REPORTER, f"'{wine.on_windows(tmp_path / 'go')}'")
    with office.server.start("timeout", 60, "lull", "logs", "-f", job) as follower:
        assert follower.stdout.readline() == "chirp gave 0\n"
        assert office.job(job, "ChirpStep") == 1
        refused = office.server.run("lull", "shell", job, "dir", status=1)
        assert "only 'lull logs' can look" in refused.stderr
        (tmp_path / "go").touch()
        assert follower.communicate(timeout=90) == ("last\n", "")


def test_a_command_and_the_python_client(office):
    client = (
        "import lull; cluster = lull.connect().submit({'shell': 'exit 1$(Process)'});"
        " print([job.exit_code for job in cluster.wait(timeout=60)])"
    )
    with office.desktop.start("-c", client, stdout=subprocess.PIPE) as python:
        ran = office.desktop.lull("run", "echo %LULL_MACHINE%& exit 7", status=7)
        assert (ran.stdout, python.stdout.read()) == ("win1\n", "[10]\n")


def test_a_job_from_linux_finds_the_machines_programs_and_a_profile(office, tmp_path):
    line = "echo x> %USERPROFILE%\\rc && echo y> %APPDATA%\\rc && echo %HOME% %PATH%"
    more = f"executable = cmd\narguments = \"/c '{line}'\"\ngetenv = PATH, HOME"
    office.server.run("lull", "wait", office.submit_from_linux(tmp_path, "", more=more))
    said = (tmp_path / "job.out").read_text().lower()
    assert "\\.tmp\\home c:\\windows\\system32" in said
    assert {path.stem for path in tmp_path.iterdir()} == {"job"}


def test_urls_are_fetched_and_sent_there(office, tmp_path):
    (office.desktop.drive_c / "near by").write_bytes(b"\x1a")
    script = "parts = [open(name, 'rb').read() for name in ('a', 'b', 'near%20by')]\n"
    script += "open('all', 'wb').write(b''.join(parts))"
    with url_servers.web_server() as web:
        web.files |= {"a": b"one\r\n", "bucket/b": b"two\n"}
        web.faults["a"] = ["cut"]
        more = f"""
            transfer_input_files = job.py, {web.url}/a, s3://bucket/b, file:///C:/near%20by
            output_destination = {web.url}/up
            environment = AWS_ENDPOINT_URL={web.url}
        """
        job = office.submit_from_linux(tmp_path, script, more=more)
        wait_until(lambda: office.job(job, "JobStatus") in (4, 5), 200)
        assert web.files.get("up/all") == b"one\r\ntwo\n\x1a", office.job(job, "HoldReason")


def test_who_may_change_a_folder_and_how_a_transfer_helper_stands_back(office):
    assert office.desktop.run("-c", RIGHTS).stdout.split() == ["True", "False", "True"]


def test_joining_refuses_a_python_that_ordinary_users_can_change(office):
    token = office.ask("machine", "add")["token"]
    venv = office.desktop.python.parents[1]
    for path in (venv, next(venv.glob("Lib/*/*.dist-info"))):
        usual = path.stat().st_mode
        path.chmod(0o777)
        try:
            refusal = office.desktop.lull("join", token, status=1).stderr
        finally:
            path.chmod(usual)
        assert f"ordinary users can change {wine.on_windows(path)}," in refusal


def test_of_two_outputs_that_differ_only_in_case_neither_is_lost(office, tmp_path):
    (fetched := tmp_path / "fetched").mkdir()
    for name in ("a", "A"):
        (tmp_path / name).write_text(f"from {name}")
    entries = [output_archive.Entry(name, str(tmp_path / name)) for name in ("a", "A")]
    (tmp_path / "archive").write_bytes(b"".join(output_archive.packed(entries)))
    paths = map(wine.on_windows, (tmp_path / "archive", fetched))
    assert "Displaced" in office.desktop.run("-c", TWO_CASES, *paths).stdout
    texts = sorted(path.read_text() for path in fetched.rglob("*") if path.is_file())
    assert texts == ["from A", "from a"]


def test_a_process_that_cannot_be_suspended_does_not_pass_for_frozen(office):
    assert "cannot be suspended" in office.desktop.run("-c", UNFREEZABLE).stdout


def test_a_job_freezes_on_input_goes_on_and_returns_its_output(office, tmp_path):
    job = count(office, tmp_path)
    with office.typing():
        wait_until(lambda: office.job(job, "JobStatus") == 7)
        assert stands_still(office, tmp_path)
    goes_on(tmp_path)
    (tmp_path / "done").touch()
    office.server.run("lull", "wait", job)
    assert (tmp_path / "job.out").read_text() == "idle: True\n"


def test_a_job_is_never_left_unwatched(office, tmp_path):
    job = count(office, tmp_path)
    keeper = office.process("lull_workers.windows.service")
    worker = office.process("lull_workers")
    keeper.suspend()
    worker.kill()
    wait_until(lambda: stands_still(office, tmp_path))
    keeper.resume()
    goes_on(tmp_path)
    assert office.job(job, "NumJobStarts") == 1

    tree = office.processes(wine.on_windows(tmp_path))
    supervisor = office.process("lull_workers.supervisor.standalone")
    supervisor.kill()
    assert len(tree) == 2
    wait_until(lambda: not set(tree) & set(office.processes()))
    wait_until(lambda: office.job(job, "NumJobStarts") == 2)
    office.server.run("condor_rm", job)
    wait_until(lambda: not office.processes(wine.on_windows(tmp_path)))


def test_what_cannot_start_or_outgrows_its_memory_is_held(office, tmp_path):
    hoard = "import time; x = b'x' * 2**27; time.sleep(99)"
    greedy = office.submit_from_linux(tmp_path, hoard, more="request_memory = 64")
    more = f"executable = {tmp_path}/job.py\ntransfer_executable = true"
    script = office.submit_from_linux(tmp_path, hoard, more=more)
    wait_until(lambda: "memory limit of 64 MB" in str(office.job(greedy, "HoldReason")))
    wait_until(lambda: "name its interpreter" in str(office.job(script, "HoldReason")))
    office.server.run("condor_rm", greedy, script)


def test_a_program_goes_on_from_its_own_checkpoint(office, tmp_path):
    diary = tmp_path / "diary"
    words = (f"'{wine.on_windows(diary)}'", """'%OS% ""q"" \\'""")
    more = "checkpoint_exit_code = 85\njob_max_vacate_time = 0"
    job = office.submit_from_linux(tmp_path, SAVER, *words, more=more)
    wait_until(lambda: diary.exists() and diary.read_text() == "new saved ")
    office.server.run("condor_vacate_job", job)
    office.server.run("lull", "wait", job)
    assert diary.read_text() == "new saved saved "
    assert (tmp_path / "job.out").read_text() == '%OS% "q" \\\n' * 2


def test_situation_3_lends_2_cpus_or_8_and_evicts_nothing(office, tmp_path):
    (office.joined_folder / "local.conf").write_text(SITUATION_3, newline="\r\n")
    office.desktop.run("-c", "from lull.condor.reconfig import main; main()")
    wait_until(lambda: office.machine("Cpus") == 8)
    job = count(office, tmp_path, "request_cpus = 6")
    with office.typing():
        wait_until(lambda: office.machine("Cpus") == 2)
        goes_on(tmp_path)
        assert "confined to 2" in office.desktop.lull("owner", "status").stdout
        (tmp_path / "done").touch()
        office.server.run("lull", "wait", job)
    assert office.job(job, "NumJobStarts") == 1


def test_leaving_gives_the_job_back_and_removes_all_but_an_open_file(office, tmp_path):
    job = count(office, tmp_path)
    log = wine.on_windows(office.joined_folder / "desktop/worker.log")
    while_open = f"import lull.commands; log = open({log!r}); lull.commands.main()"
    assert "is in use" in office.desktop.run("-c", while_open, "leave").stderr
    left = (office.desktop.drive_c / "ProgramData").glob("lull*/**/*")
    assert [path.name for path in left if path.is_file()] == ["worker.log"]
    wait_until(lambda: office.job(job, "JobStatus") == 1)
    wait_until(lambda: not office.processes("lull_workers.windows.service"))
    assert not office.machine("Machine")
