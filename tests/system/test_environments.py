"""Jobs that bring their software to desktops with no network, and none of the user's files."""

import os
import re
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests import containers, package_mirror
from tests.programs import require_criu
from tests.system.institute import USERS, institute
from tests.waiting import wait_until

pytestmark = pytest.mark.timeout(600)  # the first test fetches Python and Apptainer
DESKTOPS = ("desk1", "desk2", "guest")
TUTORIAL = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text()


class Lab:
    """Ada submits on her own machine. The desktops cannot see her home."""

    def __init__(self, made):
        self.made, self.home = made, made.home_of("ada")
        self._variables = [f"{name}={text}" for name, text in package_mirror.variables().items()]
        self._variables.append(f"_CONDOR_APPTAINER={containers.apptainer()}")
        made.start_server(f"APPTAINER = {containers.apptainer()}\nCRIU = {require_criu()}\n")
        self.laptop = made.plug_in("laptop")
        self.laptop.join(made.invite("laptop", "--submit-only"))
        self.desktops = [made.plug_in(name) for name in DESKTOPS]
        for desk in self.desktops:
            desk.run("mount", "-t", "tmpfs", "empty", made.root / "home")
            own = desk.folder / "own.conf"
            own.write_text(f"FILESYSTEM_DOMAIN = {desk.name}\nSCRATCH_DIR = /srv\n")
            desk.run("mount", "-t", "tmpfs", "-o", "mode=755", "disk", "/srv")
            guest = ["--guest"] if desk.name == "guest" else []
            desk.join(made.invite(desk.name, *guest), "--config", own)
        made.wait_for(self.laptop, *self.desktops)
        wait_until(lambda: all("HasContainer" in made.listed()[name] for name in DESKTOPS))

    def run(self, line, status=0, user="ada"):
        return self.laptop.run("env", *self._variables, "sh", "-c", line, user=user, status=status)

    def write(self, name, text):
        return self.made.write("ada", name, text)

    def entries(self, desk, user="ada"):
        return sorted(desk.from_outside(f"/srv/lull.software/{user}").glob("*/root"))


@pytest.fixture(scope="module")
def lab():
    with institute() as made:
        yield Lab(made)


def test_the_tutorial(lab):
    for name, text in re.findall(r"(?s)```\w+\n# (\S+)\n(.*?)```", TUTORIAL):
        lab.write(name, text)
    commands = re.findall(r"(?m)^\$ (.*)\n((?:[^$`].*\n)*)", TUTORIAL)
    assert len(commands) == 4
    said = []
    for command, shown in commands:
        said.append(done := lab.run(command))
        assert not shown or done.stdout.strip() == shown.strip()
    assert sum("building the environment" in done.stderr for done in said) == 1
    assert len(list((lab.home / "results").iterdir())) == 6

    for desk in lab.desktops:
        there = f"-a allow_guest=true -a 'requirements=Machine == \"{desk.name}\"'"
        shown = "python -c 'import numpy, ssl, sys; print(sys.executable)'"
        python = lab.run(f"lull run --env requirements.txt {there} {shown}").stdout.strip()
        (root,) = lab.entries(desk)
        assert desk.from_outside(python) == root / "bin" / "python"


def test_a_users_cache_is_their_own_and_no_job_changes_it(lab):
    lab.write("requirements.txt", "numpy\n")
    run = "lull run -a 'requirements=Machine == \"desk1\"'"
    changing = "'echo $CONDA_PREFIX; rm $CONDA_PREFIX/bin/python'"
    refused = lab.run(f"{run} --env requirements.txt {changing}", status=1)
    assert "Permission denied" in refused.stderr
    entry = lab.desktops[0].from_outside(prefix := refused.stdout.strip()).parent.stat()
    assert (entry.st_uid, stat.S_IMODE(entry.st_mode)) == (USERS["ada"], 0o700)
    assert "Permission denied" in lab.run(f"{run} ls {prefix}", status=2, user="bob").stderr


def test_an_environment_file_has_conda_and_pip_packages_and_is_activated(lab):
    package_mirror.write_wheel(lab.home / "wheels", 42)
    text = "name: x\nchannels: [conda-forge, nodefaults]\nvariables:\n  COLOUR: red\n"
    text += f"dependencies:\n  - python={package_mirror.PYTHON}\n  - greeter\n"
    lab.write("environment.yml", f"{text}  - pip:\n    - ./wheels/tiny-1-py3-none-any.whl\n")
    lab.write("show.py", "import ssl, os\nprint(ssl.get_default_verify_paths().cafile is not None)")
    line = "'greet; tiny; echo $COLOUR; ls $GREETER_DATA/greeting | wc -l; python show.py'"
    printed = lab.run(f"lull run --env environment.yml -a transfer_input_files=show.py {line}")
    assert printed.stdout == "hello from conda\n42\nred\n1\nTrue\n"


def test_a_venv_brings_its_interpreter_and_its_editable_packages(lab):
    wheel = package_mirror.write_wheel(lab.home / "wheels", 7)
    lab.run(f"/usr/bin/python3 -m venv venv && mkdir project && venv/bin/pip install {wheel}")
    lab.write("project/pyproject.toml", '[project]\nname = "mine"\nversion = "1"\n')
    lab.write("project/mine.py", "WORD = 'first'\n")
    lab.run("venv/bin/pip install -e project")
    lab.write("job.py", "#!/usr/bin/env python\nimport mine, sqlite3, tiny\nprint(mine.WORD)")
    desk = lab.desktops[1]
    with_venv = 'software_environment = venv\noutput = venv.out\nrequirements = Machine == "desk2"'
    lab.write("venv.sub", f"{with_venv}\nexecutable = job.py\nqueue\n")

    def printed():
        lab.run("lull wait $(condor_submit -terse venv.sub | cut -d. -f1)")
        return (lab.home / "venv.out").read_text()

    assert printed() == "first\n"
    lab.write("project/mine.py", "WORD = 'second'\n")
    assert printed() == "second\n"
    paths = "python -c 'import os, sys; print(os.__file__, os.path.realpath(sys.executable))'"
    done = lab.run(f'lull run --env venv -a \'requirements=Machine == "desk2"\' "tiny; {paths}"')
    answer, *used = done.stdout.split()
    assert answer == "7" and "packing" not in done.stderr
    assert all(
        any(root in desk.from_outside(p).parents for root in lab.entries(desk)) for p in used
    )


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("bad.txt", "no-such-package==1\n", "No matching distribution found for no-such-package"),
        ("bad.yml", "dependencies: [no-such-package]\n", "No candidates were found for no-such"),
    ],
)
def test_a_failed_build_shows_the_tools_own_error_and_queues_nothing(lab, name, text, said):
    lab.write(name, text)
    assert said in lab.run(f"lull run --env {name} true", status=1).stderr
    assert lab.laptop.json("q", user="ada") == []


def test_an_environment_asks_for_the_platform_that_it_needs(lab):
    lab.write("requirements.txt", "numpy\n")
    lab.write(
        "held.sub", "software_environment = requirements.txt\nshell = true\nhold = true\nqueue"
    )
    lab.run("condor_submit held.sub")
    ((ad,), machine) = (
        [j["ad"] for j in lab.laptop.json("q", user="ada")],
        lab.made.listed()["desk1"],
    )
    lab.run("condor_rm ada")
    # conda-forge and NumPy build for old systems, so this machine's own version is not asked for.
    assert 217 <= ad["SoftwareLibcVersion"] < machine["LibcVersion"]
    assert "TARGET.LibcVersion >= MY.SoftwareLibcVersion" in ad["Requirements"]


def test_a_job_with_an_environment_moves_to_a_desktop_that_has_yet_to_fetch_it(lab):
    lab.write("moving.txt", "numpy\n# not yet on any desktop\n")
    lab.desktops[1].run("touch", "/srv/second")
    script = "import numpy, os, time\nprint('once', flush=True)\n"
    script += "while not os.path.exists('/srv/second'): time.sleep(0.1)\nprint(numpy.ones(3).sum())"
    lab.write("move.py", script)
    lines = "software_environment = moving.txt\nexecutable = python\narguments = move.py\n"
    lines += "transfer_input_files = move.py\ncheckpoint = true\noutput = move.out\n"
    lab.write("move.sub", f'{lines}requirements = Machine == "desk1"\nqueue')
    job = lab.run("condor_submit -terse move.sub").stdout.split()[0]
    wait_until(
        lambda: list(lab.desktops[0].from_outside("/srv").glob(f"*/{job}-*/_condor_stdout")), 200
    )
    (printed,) = lab.desktops[0].from_outside("/srv").glob(f"*/{job}-*/_condor_stdout")
    wait_until(printed.read_text)
    lab.run(f"condor_qedit {job} Requirements 'Machine == \"desk2\"' && condor_vacate_job {job}")
    lab.run(f"lull wait {job}")
    assert "job.restored" in (events := lab.run(f"lull events --job {job}").stdout), events
    assert (lab.home / "move.out").read_text() == "once\n3.0\n"
    assert lab.laptop.json("history", job, user="ada")[0]["machine"] == "desk2"


@pytest.mark.parametrize("desk", [0, 2], ids=["as its user", "as a guest"])
def test_an_image_is_converted_and_run_without_root(lab, desk):
    if not (lab.home / "image.tar").exists():
        folder = containers.image_folder(lab.made.root / "image")
        os.chown(containers.oci_archive(folder, lab.home / "image.tar"), USERS["ada"], -1)
    there = f"-a allow_guest=true -a 'requirements=Machine == \"{DESKTOPS[desk]}\"'"
    line = "'hello; id -u; touch $HOME/a /tmp/a; echo made > from-container'"
    hello, uid = lab.run(f"lull run -a container_image=image.tar {there} {line}").stdout.split()
    assert hello == "hello" and uid != "0" and (int(uid) == USERS["ada"]) == (desk == 0)
    assert (lab.home / "from-container").read_text() == "made\n"
    (root,) = (root for root in lab.entries(lab.desktops[desk]) if (root / "version").exists())
    assert (root / "version").stat().st_uid == int(uid)


def test_a_personal_pool_uses_an_existing_environment_where_it_is(site):
    site.up()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", site.folder / "v"], check=True)
    lines = "software_environment = v\nexecutable = python\noutput = out\n"
    cluster = site.submit(f"{lines}arguments = \"-c 'import sys; print(sys.prefix)'\"\nqueue")
    site.run("lull", "wait", cluster)
    assert (site.folder / "out").read_text() == f"{site.folder}/v\n"


def test_a_shell_keeps_the_environment_and_another_python_is_refused(site):
    site.environ["HOME"] = str(site.write("home/.bashrc", "PATH=/usr/bin:$PATH").parent)
    site.up()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", site.folder / "v"], check=True)
    site.write("own.py", "#!/usr/bin/python3\n")
    for command in ("./own.py", "/usr/bin/python3 own.py"):
        refused = site.run("lull", "run", "--env", "v", *command.split(), status=1)
        assert "would run without the packages of v" in refused.stderr
    cluster = site.submit("software_environment = v\ngetenv = HOME\nshell = sleep 600\nqueue")
    wait_until(lambda: site.json("q")[0]["status"] == "running")
    typed = site.run("lull", "shell", "--tty", cluster, stdin="command -v python3; exit\n")
    assert f"{site.folder}/v/bin/python3" in typed.stdout


def test_ctrl_c_stops_a_build(site):
    site.up()
    site.environ |= package_mirror.variables() | {"XDG_CACHE_HOME": str(site.folder / "cache")}
    site.write("slow/setup.py", f"import time\nopen('{site.folder}/began', 'w')\ntime.sleep(900)")
    site.write("slow.txt", "./slow")
    with site.start("lull", "run", "--env", "slow.txt", "true", process_group=0) as building:
        wait_until((site.folder / "began").exists, 200)
        os.killpg(building.pid, signal.SIGINT)
        assert "Traceback" not in building.communicate(timeout=60)[1]
    assert building.returncode == 130
    assert site.json("q") == site.json("history") == []
    assert not list(site.folder.glob("cache/lull/software/draft-*"))
