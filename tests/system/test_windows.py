"""Jobs on a Windows desktop, and the commands there. All of it runs under Wine."""

import json
import re
import shlex
import subprocess

import pytest

from deploy.windows import build
from lull_formats import joblog
from lull_formats.transfer import output_archive
from tests import url_servers, wine
from tests.programs import require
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
AT_LOGON = r"\Software\Microsoft\Windows\CurrentVersion\Run"
MENU_ENTRY = "ProgramData/Microsoft/Windows/Start Menu/Programs/Lull.lnk"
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
FAT_DRIVE = """
import pathlib, win32api
from lull_formats.config import DesktopSettings
from lull_workers.owner.sampler import Sampler
from lull_workers.system.windows.api import kernel32
def is_seen(*allowed):
    settings = DesktopSettings({}, (), False, allowed_fat_drives=allowed)
    return Sampler(pathlib.Path(), pathlib.Path()).sample(settings, None).fat_drives or None
kernel32.GetLogicalDrives = lambda: 1 << 2 | 1 << 25  # without its mount manager, Wine lists none
print(is_seen())
real = win32api.GetVolumeInformation
win32api.GetVolumeInformation = lambda root: ("", 1, 255, 6, "FAT32") if "Z" in root else real(root)
print(is_seen(), is_seen("Z:"))
"""
FAT_VOLUMES = r"""
import win32api, win32con, win32file
from lull_workers.system.windows import drives
paths = {"folder": ["C:\\mnt\\"], "lettered": ["C:\\a\\", "G:\\"], "efi": [], "stick": []}
kinds = {"stick": win32con.DRIVE_REMOVABLE}
win32file.GetVolumePathNamesForVolumeName = paths.get
win32file.GetDriveType = lambda root: kinds.get(root, win32con.DRIVE_FIXED)
win32api.GetVolumeInformation = lambda root: ("", 1, 255, 6 if root in paths else 8, "")
for volume in paths:
    drives._volumes = lambda: [volume]
    print(drives.fat_drives(()))
"""
CALLS = """
import os, sys, lull, local
def fit(n):
    import jinja2  # an installed package, which needs one that has a .pyd
    assert n != 3, "three"
    return int(jinja2.Template("{{ n * f }}").render(n=n, f=local.FACTOR))
def place():
    import multiprocessing, sqlite3, ssl
    with multiprocessing.Pool(1) as children:
        return children.apply(lambda: os.path.relpath(sys.executable))
try:
    lull.Executor(requirements='OpSys == "LINUX"')
except lull.LullError as refusal:
    print(refusal)
with lull.Executor(request_memory=256) as executor:
    python = executor.submit(place)
    try:
        for result in executor.map(fit, range(4), chunksize=4):
            print(result)
    except AssertionError as error:
        print(error)
    print(python.result())
    executor.submit(print, "\\u03b1").result()
"""
# Wine enforces no label and forgets a token's, so this shows what Windows is asked for.
LABELS = """
import sys, win32security as s
from lull_workers.system.windows import accounts, integrity, rights
def note(name, show):
    real = getattr(s, name)
    setattr(s, name, lambda *given: print(show(*given)) or real(*given))
def labelled(path, kind, what, owner, group, entries, label):
    (kind, flags), policy, level = label.GetAce(0)
    return what & 0x10, kind, flags, policy, s.ConvertSidToStringSid(level)
note("SetTokenInformation", lambda token, kind, level: (kind, s.ConvertSidToStringSid(level[0])))
note("SetNamedSecurityInfo", labelled)
rights.give_away(sys.argv[1], "lull-job", "1.0")
accounts.become("lull-job", job="1.0")
integrity.IS_WINE = False
try:
    accounts.token_of("lull-job", "1.0")
except OSError:
    print("refused")
"""
STATION = """
import os, subprocess, tempfile, win32service as s
print(s.GetUserObjectInformation(s.GetProcessWindowStation(), 2))
open(os.devnull, "w").write("nothing")
print(subprocess.check_output("echo piped", shell=True, text=True), end="")
print(os.path.relpath(tempfile.gettempdir()))
"""


def write_files(folder, **texts):
    """As Notepad saves them. The last _ of a name stands for its dot."""
    folder.mkdir(exist_ok=True)
    for name, text in texts.items():
        (folder / ".".join(name.rsplit("_", 1))).write_text(text, newline="\r\n")
    return folder


def events_in(log):
    return [joblog.Code(one.code).name for one in joblog.read_events(log.read_bytes())[0]]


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


def test_the_doctor_runs_its_job_and_speaks_of_nothing_that_only_linux_has(office):
    findings = json.loads(office.desktop.lull("doctor", "--json").stdout)
    assert [one["state"] for one in findings if one["check"] == "job"] == ["good"]
    [weaker] = [one["detail"] for one in findings if one["state"] != "good"]
    assert weaker.startswith("Wine has no accounts")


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
        "transfer_output_files = results\noutput = logs\\out.txt\nerror = NUL\n"
        "hold = true\nqueue\n",
        newline="\r\n",
    )

    submitted, queue = office.desktop.in_turn(["submit", "job.sub", "--json"], ["q"], cwd=folder)
    job = f"{json.loads(submitted)['cluster']}.0"
    requirements = office.server.run("condor_q", job, "-af:r", "Requirements").stdout
    assert 'TARGET.OpSys == "WINDOWS"' in requirements
    office.server.run("condor_release", job)
    wait_until(lambda: office.job(job, "ExitCode") == 3)
    commands = (["fetch", job], ["logs", job], ["status"], ["acct", "--json"])
    _, logs, status, bill = office.desktop.in_turn(*commands)
    assert "run it.bat" in queue and "win1" in status
    assert (folder / "results/ä.txt").read_bytes() == b"one\r\n\x1atwo\n"
    assert json.loads(logs) == [["two words", "a&b", "C:\\dir\\", "", "^"], "C:\\only"]
    assert [row["jobs"] for row in json.loads(bill) if row["user"] == "ada"] == [1]


def test_a_job_log_and_files_arrive_also_after_the_machine_was_off(office):
    job = "shell = echo 42> answer\nlog = logs\\job.log\nhold = true\nqueue\n"
    folder = write_files(office.desktop.drive_c / "log \xe4", job_sub=job)
    submitted = office.desktop.condor("submit", "-terse", "job.sub", cwd=folder)
    assert "warning" not in submitted.stderr
    wait_until(lambda: events_in(folder / "logs/job.log") == ["SUBMITTED", "HELD"])

    office.process("lull.agent").kill()
    office.server.run("condor_release", job := submitted.stdout.split()[0])
    wait_until(lambda: office.job(job, "JobStatus") == 4)
    assert not (folder / "answer").exists()
    at_logon = re.search(
        r"LullAgent-lull +REG_SZ +(.*)", office.desktop.registry(f"HKCU{AT_LOGON}")
    )
    program, *words = (word.strip('"') for word in shlex.split(at_logon[1], posix=False))
    office.desktop.start(*words, program=program)
    wait_until((folder / "answer").exists)
    assert "All jobs done." in office.desktop.condor("wait", "logs\\job.log", cwd=folder).stdout
    assert (folder / "answer").read_bytes() == b"42\r\n"
    assert events_in(folder / "logs/job.log") == [
        "SUBMITTED", "HELD", "RELEASED", "FILE_TRANSFER", "FILE_TRANSFER", "EXECUTING",
        "FILE_TRANSFER", "FILE_TRANSFER", "TERMINATED",
    ]  # fmt: skip


def test_a_workflow_runs_its_scripts_retries_and_goes_on_from_its_rescue_file(office):
    folder = write_files(
        office.desktop.drive_c / "my flow",
        x_dag="JOB A a.sub\nSCRIPT PRE A C:\\pre.bat $JOB a&b\nJOB B a.sub NOOP\n"
        "SCRIPT POST B C:\\windows\\system32\\cmd.exe /c post.bat $RETRY\n"
        "RETRY B 1\nPARENT A CHILD B\n",
        a_sub="shell = copy given back\ntransfer_input_files = C:\\my flow\\given\nqueue\n",
        post_bat="@echo try %1\n@if not exist mended exit /b 3\n",
    )
    write_files(office.desktop.drive_c, pre_bat="@echo %1 %2>> given\n")
    first = office.desktop.condor("submit_dag", "-terse", "x.dag", cwd=folder).stdout.split()[0]
    waited = office.desktop.condor("wait", "x.dag.dagman.log", cwd=folder)
    assert "does not say so" not in waited.stderr
    said = (folder / "x.dag.dagman.out").read_text()
    assert re.findall(r"try \d", said) == ["try 0", "try 1"], said
    assert (folder / "back").read_text() == 'A "a&b"\n' and office.job(first, "ExitCode") == 1

    (folder / "mended").touch()
    again = office.desktop.condor("submit_dag", "C:\\my flow\\X.DAG", cwd=folder).stdout
    assert "Running rescue DAG 1" in again
    office.server.run("lull", "wait", re.search(r"cluster (\d+)", again)[1])
    assert (folder / "given").read_text() == 'A "a&b"\n'
    assert "Retired" in (folder / "x.dag.rescue001").read_text()


def test_removing_a_workflow_ends_its_scripts_children(office):
    folder = write_files(
        office.desktop.drive_c / "stuck",
        x_dag="JOB A a.sub NOOP\nSCRIPT PRE A pre.cmd\n",
        pre_cmd=f'"{office.python}" -S -c "import time; time.sleep(600)" of-a-script\n',
    )
    workflow = office.desktop.condor("submit_dag", "-terse", "x.dag", cwd=folder).stdout.split()[0]
    office.process("of-a-script")
    office.server.run("condor_rm", workflow)
    wait_until(lambda: not office.processes("of-a-script"))
    wait_until((folder / "x.dag.rescue001").exists)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("JOB A a.sub\nSCRIPT PRE A pre.py\n", "Windows cannot start the script 'pre.py'"),
        ('JOB A a.sub\nSCRIPT PRE A "C:\\my tools\\a.exe"\n', "its line is split at every blank"),
        ("JOB A {\nshell = dir\nuniverse = local\n}\n", "has 'universe = local', and no worker"),
    ],
)
def test_a_workflow_that_cannot_run_from_there_is_refused(office, tmp_path, lines, cause):
    write_files(tmp_path, x_dag=lines)
    assert cause in office.desktop.condor("submit_dag", "x.dag", cwd=tmp_path, status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["x.dag"]


def test_an_executor_sends_its_python_its_packages_and_its_modules_along(office):
    folder = write_files(office.desktop.drive_c / "calls", calls_py=CALLS, local_py="FACTOR = 7")
    done = office.desktop.run("calls.py", cwd=folder, timeout_s=300)
    refusal, *results = done.stdout.splitlines()
    assert "cannot run on LINUX" in refusal and "warning" not in done.stderr
    assert results == ["0", "7", "14", "three", "lull-python\\python.exe", "\\u03b1"]
    assert {path.name for path in folder.iterdir()} <= {"calls.py", "local.py", "__pycache__"}


def test_a_jobs_token_and_folder_are_labelled_low_or_it_does_not_start(office, tmp_path):
    assert office.desktop.run("-c", LABELS, wine.on_windows(tmp_path)).stdout.splitlines() == [
        "(16, 17, 3, 1, 'S-1-16-4096')",  # a label that all below inherit, with no writing up
        *["(25, 'S-1-16-4096')"] * 2,
        "refused",
    ]


def test_a_job_has_a_window_station_of_its_own_and_what_ordinary_programs_need(office, tmp_path):
    office.server.run("lull", "wait", office.submit_from_linux(tmp_path, STATION))
    station, *rest = (tmp_path / "job.out").read_text().split()
    assert station.startswith("lull-job-") and rest == ["piped", ".tmp"]


def test_lull_writes_nothing_outside_a_jobs_folder_for_it(office, tmp_path):
    ways = ("transfer_output = false\noutput = /planted", "output_destination = file:///C:/planted")
    for job in [office.submit_from_linux(tmp_path, "open('a', 'w')", more=way) for way in ways]:
        wait_until(lambda job=job: "only in its own folder" in str(office.job(job, "HoldReason")))
        office.server.run("condor_rm", job)
    assert not (office.desktop.drive_c / "planted").exists()


def test_joining_starts_the_owners_app_at_each_logon_and_from_the_menu(office):
    assert 'pythonw.exe" -I -m lull owner app\n' in office.desktop.registry(f"HKLM{AT_LOGON}")
    link = (office.desktop.drive_c / MENU_ENTRY).read_bytes()
    assert b"pythonw.exe" in link and "-I -m lull owner app --page".encode("utf-16-le") in link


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


def test_the_calls_that_put_it_to_sleep_are_accepted(office):
    """Wine does not sleep, but it checks the rights of the token."""
    code = (
        "from lull_workers.system import power; power.manage(True); power.inability = lambda _: '';"
        "print(repr(power.obstacle('S3')), power.sleep('S3'))"
    )
    assert office.desktop.run("-c", code).stdout.split() == ["''", "None"]


def test_a_drive_without_access_lists_is_noticed_unless_it_is_allowed(office):
    assert office.desktop.run("-c", FAT_DRIVE).stdout.split() == ["None", "Z:", "None"]


def test_a_drive_without_a_letter_is_noticed_unless_it_is_the_systems_own(office):
    folder, lettered, efi, stick = office.desktop.run("-c", FAT_VOLUMES).stdout.split()
    assert folder == stick == "['unlettered']" and lettered == efi == "[]"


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
    assert office.machine("DetectedCpus") == 16
    saved = (
        (SITUATION_3, "utf-8-sig", 8),
        ("NUM_CPUS = 3", "cp1252", 3),
        (SITUATION_3, "utf-16", 8),
    )
    for text, encoding, cpus in saved:
        (office.joined_folder / "local.conf").write_text(text, encoding, newline="\r\n")
        office.desktop.condor("reconfig")
        wait_until(lambda cpus=cpus: office.machine("Cpus") == cpus)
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
    assert "pythonw" not in office.desktop.registry(f"HKLM{AT_LOGON}")
    assert not (office.desktop.drive_c / MENU_ENTRY).exists()
    office.server.run("condor_rm", job)


def test_the_installer_joins_upgrades_and_removes_all_in_silence(office, tmp_path):
    require("makensis")
    desktop, installer = office.desktop, wine.on_windows(build.build(tmp_path))
    top, there = desktop.drive_c / "Program Files/Lull", "C:\\Program Files\\Lull"
    path_key = r"HKLM\System\CurrentControlSet\Control\Session Manager\Environment"
    entry_key = r"HKLM\Software\Microsoft\Windows\CurrentVersion\Uninstall\Lull"

    def set_up(*words, program=installer):
        """Its whole exit code, of which Linux would show one byte."""
        code = "import subprocess, sys; print(subprocess.call(sys.argv[1]))"
        line = " ".join((f'"{program}"', "/S", *words))
        return int(desktop.run("-S", "-c", code, line, cwd=tmp_path, timeout_s=400).stdout)

    assert set_up("/TOKENFILE=absent") == set_up("/TOKEN=lull1_") == 1639 and not top.exists()

    token = office.ask("machine", "add")["token"]
    (tmp_path / "my token").write_text(f"{token}\n", "utf-16", newline="\r\n")  # as PowerShell does
    assert set_up('/TOKENFILE="my token"', "/NAME=win2") == 0, (top / "setup.log").read_text()
    assert token[:40] not in (top / "setup.log").read_text()
    wait_until(lambda: office.machine("Machine") == "win2")
    commands = f"{there}\\python\\Scripts"
    assert desktop.registry(path_key).count(commands) == 1
    watcher = desktop.start("owner", "watch", program=f"{commands}\\lull.exe")
    wait_until(lambda: office.machine("State") == "Unclaimed")

    worker = office.process("lull_workers")
    (top / "python/Lib/of_the_old_version.py").touch()
    (tmp_path / "wrong").write_text("lull1_wrong")  # which must not leave the old pool without it
    assert set_up("/TOKENFILE=wrong") == 1603
    assert "this is not a Lull token" in (top / "setup.log").read_text()
    assert office.process("lull_workers") != worker and watcher.poll() is None
    assert not (top / "python/Lib/of_the_old_version.py").exists()
    ran = desktop.run("echo %LULL_MACHINE%", program=f"{commands}\\condor_run.exe", timeout_s=200)
    assert ran.stdout == "win2\n"

    assert f'uninstall.exe" /S _?={there}' in desktop.registry(entry_key)
    assert set_up(f"_?={there}", program=f"{there}\\uninstall.exe") == 0
    left = {path.name.partition("-")[0] for path in top.iterdir()}
    assert left == {"uninstall.exe", "old"}  # the second has what the watcher still runs
    assert not (office.machine("Machine") or desktop.registry(entry_key))
    assert commands not in desktop.registry(path_key) and not office.joined_folder.exists()
