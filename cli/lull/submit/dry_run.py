"""Prints what a submit file or a DAG file would queue. Clusters are numbered from 1."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import msgspec

from lull_events.model.requests import WorkflowSpec
from lull_formats import classad, words
from lull_formats.errors import printable
from lull_formats.submit import Submission, argv_of
from lull_formats.transfer import urls


def _jobs(clusters: Sequence[Submission]) -> Iterator[tuple[Submission, int, int]]:
    for cluster, submission in enumerate(clusters, 1):
        yield from ((submission, proc, cluster) for proc in range(submission.ads.count))


def _environment(submission: Submission, proc: int) -> dict[str, str]:
    variables = submission.environments.row(proc).items()
    return {name: text for name, text in variables if not name.startswith(urls.SECRET)}


def write_json(clusters: Sequence[Submission], stream: TextIO) -> None:
    stream.write("[")
    for index, (submission, proc, cluster) in enumerate(_jobs(clusters)):
        job = {
            "ad": _ad(submission, proc, cluster),
            "argv": argv_of(classad.parse_attributes(submission.ads.row(proc))),
            "env": _environment(submission, proc),
        }
        stream.write(", " * bool(index) + json.dumps(job, indent=2 if stream.isatty() else None))
    stream.write("]\n")


def write_text(clusters: Sequence[Submission], stream: TextIO) -> None:
    stream.writelines(f"{ad_text(*job)}\n" for job in _jobs(clusters))


def ad_text(submission: Submission, proc: int, cluster: int) -> str:
    return "".join(f"{name} = {value}\n" for name, value in _ad(submission, proc, cluster).items())


def _ad(submission: Submission, proc: int, cluster: int) -> dict[str, str]:
    """The job's ad with its environment, in the syntax of `condor_q -long`."""
    # It is not parsed, since the parser would keep each job's in its cache.
    environment = classad.show_value(words.join_environment(_environment(submission, proc)), "old")
    return {"ClusterId": str(cluster), "ProcId": str(proc), "Environment": environment} | {
        name: classad.unparse(classad.parse(value).tree, "old")
        for name, value in submission.ads.row(proc).items()
    }


def workflow_as_json(spec: WorkflowSpec) -> dict[str, list[dict[str, Any]]]:
    graph, done = spec.graph, set(spec.graph.done)
    nodes = [
        {
            "name": name,
            **msgspec.to_builtins(graph.rules_for(index)),
            **json.loads(spec.recipes[index]),
            **({"done": True} if index in done else {}),
            **({"final": True} if index == graph.final else {}),
        }
        for index, name in enumerate(graph.names)
    ]
    dependencies = [
        {"parents": [graph.names[n] for n in above], "children": [graph.names[n] for n in below]}
        for above, below in graph.joins
    ]
    return {"nodes": nodes, "dependencies": dependencies}


def workflow_as_text(spec: WorkflowSpec) -> str:
    nodes, dependencies = workflow_as_json(spec).values()
    lines = [
        f"{node.pop('name')}: {', '.join(f'{key} {value}' for key, value in node.items())}"
        for node in nodes
    ]
    lines += (f"{' '.join(one['parents'])} -> {' '.join(one['children'])}" for one in dependencies)
    return "\n".join(map(printable, lines))
