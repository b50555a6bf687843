"""Python functions in a shared pool, with real users, and on a desktop that shares no files."""

import shutil
import sys

import cloudpickle
import pytest

from tests.system.institute import USERS, institute

SCRIPT = """
import os, socket, sys
sys.path.append("{packages}")
import lull
import installed, local

def work(n):
    return n * installed.FACTOR * local.FACTOR, socket.gethostname(), os.getuid()

with lull.Executor(requirements=f'Machine == "{{sys.argv[1]}}"') as executor:
    products, machines, users = zip(*executor.map(work, range(100), chunksize=50))
    print(sum(products), *set(machines), *set(users), executor.submit(work, 1).result()[0])
"""

OTHERS_ITEMS = """
import sys
sys.path.append("{packages}")
import lull
(job,) = lull.connect().queue(sys.argv[1])
try:
    print(job.item)
except lull.LullError as error:
    print(error)
"""


@pytest.fixture(scope="module")
def site():
    with institute() as site:
        site.packages = site.commands.parent / "packages"
        shutil.copytree(cloudpickle.__path__[0], site.packages / "cloudpickle", dirs_exist_ok=True)
        site.start_server("UID_DOMAIN = institute\n")
        site.near, site.far, site.laptop = map(site.plug_in, ("near", "far", "laptop"))
        site.near.join(site.invite())
        site.far.run("mount", "-t", "tmpfs", "none", site.root / "home")
        (config := site.far.folder / "own.conf").write_text("FILESYSTEM_DOMAIN = far\n")
        site.far.join(site.invite(), "--config", config)
        site.wait_for(site.near, site.far)
        site.python = f"python3.{sys.version_info.minor}"
        yield site


def prepare(site, user):
    """Gives the user a venv with a package, and a script with a module beside it."""
    site.near.run(site.python, "-m", "venv", "--without-pip", "venv", user=user)
    site.write(user, f"venv/lib/{site.python}/site-packages/installed.py", "FACTOR = 2")
    site.write(user, "local.py", "FACTOR = 3")
    site.write(user, "script.py", SCRIPT.format(packages=site.packages))


@pytest.mark.parametrize("desktop", ["near", "far"])
def test_a_call_finds_its_callers_packages_and_modules(site, desktop):
    prepare(site, "ada")
    done = site.near.run("venv/bin/python", "script.py", desktop, user="ada")
    assert done.stdout == f"29700 {desktop} {USERS['ada']} 6\n"
    assert done.stderr.count("packing") == (desktop == "far")


INSTALLING = """
import importlib, site, sys
sys.path.append("{packages}")
import lull

with lull.Executor(requirements='Machine == "far"') as executor:
    executor.submit(abs, 1).result()
    with open(site.getsitepackages()[0] + "/added.py", "w") as file:
        file.write("NAME = 'added'")
    print(executor.submit(lambda: importlib.import_module("added").NAME).result())
"""


def test_a_package_that_is_installed_meanwhile_goes_along(site):
    prepare(site, "cy")
    site.write("cy", "script.py", INSTALLING.format(packages=site.packages))
    assert site.near.run("venv/bin/python", "script.py", user="cy").stdout == "added\n"


def test_a_machine_without_a_worker_fetches_its_results(site):
    prepare(site, "bob")
    token = site.server.json("user", "add", "bob")["token"]
    site.laptop.run("lull", "login", "-", user="bob", stdin=token)
    done = site.laptop.run("venv/bin/python", "script.py", "far", user="bob")
    assert done.stdout == f"29700 far {USERS['bob']} 6\n"


def test_only_a_clusters_user_reads_its_items_or_runs_it_again(site):
    text = "executable = /bin/true\nhold = true\nqueue patient in (Smith)"
    cluster = site.near.json("submit", site.write("ada", "job.sub", text), user="ada")["cluster"]
    script = OTHERS_ITEMS.format(packages=site.packages)
    said = {
        user: site.near.run(site.python, "-c", script, cluster, user=user).stdout
        for user in ("ada", "cy")
    }
    assert said["ada"] == "{'patient': 'Smith'}\n" and said["cy"].startswith("Only ada may read")
    assert "belongs to ada" in site.near.run("lull", "rerun", cluster, user="cy", status=1).stderr
