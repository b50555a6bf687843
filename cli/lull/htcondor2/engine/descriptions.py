"""Reading and expanding submit descriptions. Nothing here needs a pool.

A description is its commands, and a text with its queue statements.
"""

import getpass
import os
import re
from collections.abc import Mapping

from lull.submit import submission
from lull_events.model.ads import job_ad
from lull_events.model.records import ClusterRecord, JobRecord
from lull_formats import classad, software, words
from lull_formats.errors import Origin
from lull_formats.macros import Lines, Macros, Script
from lull_formats.submit import Description, Options, Submission
from lull_formats.submit.items import read_queue
from lull_formats.table import Table
from lull_formats.transfer import urls

Commands = Mapping[str, str]

_FILE = "the description"
_QUEUE = re.compile(r"queue\b(.*)", re.IGNORECASE | re.DOTALL)
_FIRST_JOB = dict.fromkeys(("Process", "ProcId", "Step", "Row", "ItemIndex"), "0") | {
    "Cluster": "1",
    "ClusterId": "1",
}


def read(text: str) -> tuple[dict[str, str], str, list[str]]:
    """A submit file's commands, what follows its word queue, and warnings."""
    here, queue = submission.here(), ""
    macros = Macros(here.environ)
    script = Script(macros, here.folder, runs_commands=True)
    for statement in script.run(text, _FILE):
        if not (found := _QUEUE.fullmatch(statement.text)):
            raise statement.not_understood()
        queue = found[1].strip()
        if queue.count("(") > queue.count(")"):
            queue = "\n".join([queue, *statement.lines.block(")"), ")"])
        if statement.lines.next_statement():
            script.warnings.append(
                "as in HTCondor, all after the first queue statement is ignored."
            )
        break
    return {one.name: one.text for one in macros.definitions.values()}, queue, script.warnings


def _macros(commands: Commands) -> Macros:
    macros = Macros(submission.here().environ)
    for name, text in {**_FIRST_JOB, **commands}.items():
        macros.define(name, text, Origin(_FILE))
    return macros


def expanded(commands: Commands, text: str) -> str:
    return _macros(commands).expand(text)


def items(commands: Commands, queue: str) -> list[dict[str, object]] | None:
    first, _, rest = queue.partition("\n")
    found = read_queue(first, Lines(rest, _FILE), _macros(commands), submission.here().folder)
    rows = (zip(found.variables, found.fields(item), strict=True) for _, item in found.items)
    return list(map(dict, rows)) if found.variables else None


def described(commands: Commands, text: str, cluster: int = 1) -> tuple[Description, Submission]:
    def with_commands(added: Commands) -> tuple[Description, Submission]:
        stripped = {name: value.strip() for name, value in {**commands, **added}.items()}
        description = Description(text, _FILE, submission.here(), Options(commands=stripped))
        return description, description.expand(cluster)

    plain = with_commands({})
    if venv := _environment_needed(plain[1].ads):
        return with_commands({"software_environment": submission.without_macros(venv)})
    return plain


def _environment_needed(ads: Table) -> str | None:
    """The venv or conda environment whose Python would be transferred without its packages."""
    if (
        ads.common.get("ShouldTransferFiles") != '"YES"'
        or ads.common.get("TransferExecutable") == "false"
        or ads.common.get("JobUniverse", "5") != "5"
        or any(map(ads.has, software.MARKS))
        or submission.here().opsys != "LINUX"
    ):
        return None
    found = re.fullmatch(r"(/.+)/bin/python[\d.]*", classad.string_in(ads.common.get("Cmd")))
    marks = [f"{found[1]}/{name}" for name in ("pyvenv.cfg", "conda-meta")] if found else []
    return found[1] if found and any(map(os.path.exists, marks)) else None


def checked(commands: Commands, text: str, cluster: int) -> tuple[dict[str, str], int]:
    """The ad that the jobs will share, and their number."""
    ads = described(commands, text, cluster)[1].ads
    return cluster_ad(_record(ads, cluster, 0, "")), ads.count


def _record(ads: Table, cluster: int, submitted_s: int, owner: str) -> ClusterRecord:
    at_ms = (submitted_s or submission.here().now_s) * 1000
    return ClusterRecord(cluster, owner or getpass.getuser(), at_ms, ads)


def _ad(record: ClusterRecord, proc: int) -> dict[str, str]:
    return job_ad(record, JobRecord(f"{record.id}.{proc}", changed_ms=record.submitted_ms))


def cluster_ad(record: ClusterRecord) -> dict[str, str]:
    """As in HTCondor, it is the first job's ad, without what names that job."""
    ad = _ad(record, 0) if record.ads.count else {"ClusterId": str(record.id)}
    return {name: text for name, text in ad.items() if name not in ("ProcId", "GlobalJobId")}


def ads(
    commands: Commands, text: str, cluster: int, submitted_s: int, owner: str
) -> list[dict[str, str]]:
    jobs = described(commands, text, cluster)[1]
    record = _record(jobs.ads, cluster, submitted_s, owner)

    def environment(proc: int) -> str:
        variables = jobs.environments.row(proc).items()
        public = {name: value for name, value in variables if not name.startswith(urls.SECRET)}
        return classad.quote(words.join_environment(public))

    return [_ad(record, n) | {"Environment": environment(n)} for n in range(jobs.ads.count)]
