"""`Submit.from_dag`. Its description holds the words of a condor_submit_dag command."""

import shlex
from collections.abc import Mapping

from lull.client.session import Session
from lull.condor import flags, submit_dag
from lull.submit import dag_files, job_edits, submission
from lull_formats import classad
from lull_formats.errors import InputError, did_you_mean
from lull_formats.macros import Macros, boolean
from lull_formats.table import Table

_WORDS = "dag_arguments"
_FIXED = {"universe": "scheduler", "executable": "condor_dagman"}
_OTHER_NAMES = {
    "postrun": "alwaysrunpost",
    "debuglevel": "debug",
    "recurse": "dorecurse",
    "getfromenv": "includeenv",
    "addtoenv": "insertenv",
    "configfile": "config",
    "savefile": "loadsave",
    "appendlines": "append",
}


def _bare(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def commands(file: str, options: Mapping[str, str]) -> dict[str, str]:
    known = {_bare(flag.name): flag for flag in submit_dag.FLAGS if flag.name != "no_submit"}
    words = [f"./{file}" if file.startswith("-") else file]
    for name, value in options.items():
        if not (flag := known.get(_OTHER_NAMES.get(_bare(name), _bare(name)))):
            advice = did_you_mean(name, known, "See condor_submit_dag -help.")
            raise InputError(f"Lull has no option '{name}' for a workflow", advice)
        if flag.values:
            words += [f"-{flag.name}", {"True": "1", "False": "0"}.get(value, value)]
        elif boolean(value):
            words.append(f"-{flag.name}")
    submit_dag.dag_from(flags.parse(words, submit_dag.FLAGS))
    return _FIXED | {_WORDS: submission.without_macros(shlex.join(words))}


def is_workflow(given: Mapping[str, str]) -> bool:
    return _WORDS in given


def submit(session: Session, given: Mapping[str, str]) -> tuple[int, Table, list[str]]:
    """The workflow's cluster, its ad, and the warnings."""
    words = shlex.split(Macros({}).expand(given[_WORDS]))
    dag, options = submit_dag.dag_from(flags.parse(words, submit_dag.FLAGS))
    for name, value in given.items():
        if name.lower() in ("batch_name", "jobbatchname"):
            dag.request.ads.common["JobBatchName"] = classad.quote(value)
        elif name.lower().startswith(("my.", "+")):
            dag.request.ads.common.update(job_edits.Changes.of([(name, value)]).attributes)
        elif name != _WORDS and _FIXED.get(name) != value:
            advice = "Pass it to from_dag as an option, or put it in the nodes' submit files."
            raise InputError(f"no DAGMan job runs, so a workflow cannot have {name}", advice)
    return dag_files.submit(session, dag, options).id, dag.request.ads, dag.warnings
