"""The commands that the README and the manual show are run as they stand."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.programs import require_redis
from tests.waiting import wait_until

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
A_RECORD = (
    "03/01/2024 10:00:00;E;1.srv;user=ana group=chem queue=workq ctime=1709283600 qtime=1709283600 "
    "start=1709283600 end=1709287200 exec_host=a/0 Resource_List.ncpus=1 Exit_status=0 "
    "resources_used.cput=01:00:00 resources_used.walltime=01:00:00\n"
)


def commands_in(page):
    blocks = re.findall(r"```sh\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)
    lines = [line for block in blocks for line in block.splitlines()]
    return [line for line in lines if line and not line.startswith(("#", "make ", ". "))]


@pytest.fixture
def reader(site):
    require_redis()
    shutil.copytree(CHECKOUT / "examples", site.folder / "examples")
    return site


def follow(site, page):
    return "".join(site.run("sh", "-c", line).stdout for line in commands_in(page))


def test_the_readme(reader):
    assert re.search(r"job.completed +2.0 on \S+: exit 0", follow(reader, "README.md"))
    assert (reader.folder / "hello.2.txt").read_text().endswith("\nand this is stderr\n")


@pytest.mark.parametrize(
    ("page", "shown"),
    [
        ("getting-started", r"(?s)job 0 ran on desk.*can ever run it"),
        ("status-page", r"http://127\.0\.0\.1:"),
        ("pool", r"desk2 +Unclaimed"),
        ("desktops", r"present +2 +wait +freeze"),
        ("classads", "^true"),
        ("workflows", r"\n3\.14159265358979"),
    ],
)
def test_a_page_that_starts_from_nothing(reader, page, shown):
    assert re.search(shown, follow(reader, f"docs/{page}.md"))


def test_publishing_a_job_an_idle_machine_and_a_preemption(reader):
    reader.up(desk1="")
    follow(reader, "docs/events.md")
    wait_until(lambda: reader.json("q") == [])
    published = {(fact["type"], fact.get("by", "").partition(":")[0]) for fact in reader.events()}
    assert published >= {
        ("job.submitted", "admin"),
        ("machine.busy", "desktop"),
        ("machine.idle", "desktop"),
        ("job.vacating", "admin"),
        ("job.removed", "admin"),
    }


def test_the_commands_that_other_pages_show_on_files_and_jobs(reader):
    reader.up()
    shutil.copy(CHECKOUT / "examples/hello.sub", reader.folder / "job.sub")
    shutil.copy(CHECKOUT / "examples/desk.conf", reader.folder)
    assert 'Cmd = "/bin/sh"' in follow(reader, "docs/htcondor.md")
    for _ in range(5):
        reader.run("condor_submit", "job.sub", "hold = true")
    assert "3 job(s) edited" in follow(reader, "docs/jobs.md")
    (reader.folder / "accounting").mkdir()
    (reader.folder / "accounting/20240301").write_text(A_RECORD)
    assert "ana" in follow(reader, "docs/accounting.md")


def test_the_python_example(reader):
    reader.up()
    assert reader.run(sys.executable, "examples/sweep.py").stdout.startswith("pi is about 3.14")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
