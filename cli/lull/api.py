"""`connect` and `Pool`: a pool as Python programs use it."""

import os
import sys
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import TYPE_CHECKING

from lull.client import nodes
from lull.client.actions import JobsRequest
from lull.client.expressions import condition
from lull.client.records import Job, Machine, parsed_ad
from lull.client.selection import Selection, checked_target
from lull.client.session import Session, open_session
from lull.submit.cluster import Cluster
from lull_events.model import ids, requests
from lull_events.model.node_status import NodeStatus
from lull_formats.errors import InputError

# Every command imports this module, so the code that reads submit files is imported late.
if TYPE_CHECKING:
    from lull_formats.submit import Description


def connect(name: str | None = None) -> "Pool":
    """The pool of that name, or of LULL_POOL, or the only one known. Raises PoolDown."""
    session = open_session(name)
    session.ping()
    return Pool(session)


class Pool:
    """Made by `connect`. Threads may share one.

    A job is named by its id ("5.0"), by its cluster's ("5" or 5), or by a Job or a Cluster.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self.name = session.token.pool

    def __repr__(self) -> str:
        return f"<Pool {self.name} as {self._session.token.principal}>"

    def submit(
        self,
        commands: Mapping[str, object],
        count: int = 1,
        *,
        items: object = None,
        after: object = (),
    ) -> Cluster:
        """Queue jobs from submit commands. `arguments` may be a list, and `environment` a dict.

        `items` are dicts or a DataFrame. Each gets `count` jobs, in which $(name) is its value.
        They start once the jobs in `after` have succeeded, and are removed if one does not.
        """
        from lull.submit import item_rows, submission

        description = submission.from_commands(commands, count)
        if items is not None:
            options = description.options._replace(items=item_rows.rows_of(items))
            description = description._replace(options=options)
        return self._submit(description, after)

    def submit_file(self, path: str | os.PathLike[str], *, after: object = ()) -> Cluster:
        """Queue a submit file or a DAG file. A DAG's cluster has one job, the workflow itself."""
        from lull.submit import dag_files, submission

        if not isinstance(path, str | os.PathLike):
            raise InputError(f"a {type(path).__name__} is not a path", "For a dict, use submit.")
        if not dag_files.is_dag(os.fspath(path)):
            return self._submit(submission.from_file(os.fspath(path)), after)
        dag = dag_files.prepared(os.fspath(path), submission.here(), dag_files.DagOptions())
        self._session.warn(dag.warnings)
        return dag_files.submit(self._session, dag, dag_files.DagOptions(), _awaited(after))

    def _submit(self, description: "Description", after: object) -> Cluster:
        from lull.submit import submission

        checked = description.expand(cluster=1)
        self._session.warn(checked.warnings)
        return submission.submit(self._session, description, checked, after=_awaited(after))

    def cluster(self, number: int) -> Cluster:
        """A cluster that was submitted earlier, to wait for."""
        return Cluster(self._session, int(checked_target(number).partition(".")[0]))

    def queue(self, *which: object, constraint: str | None = None) -> list[Job]:
        """The jobs in the queue. `which` may name jobs and users; the default is all."""
        return self._session.queue(Selection.of(_ids(which), constraint))

    def history(
        self, *which: object, constraint: str | None = None, limit: int | None = None
    ) -> list[Job]:
        """The jobs that have left the queue, the latest first."""
        if not (limit is None or (isinstance(limit, int) and limit >= 0)):
            raise InputError(f"{limit!r} is not a limit", "Give a number of jobs, or None.")
        limit = limit and min(limit, sys.maxsize)
        return list(islice(self._session.history(Selection.of(_ids(which), constraint)), limit))

    def nodes(self, workflow: object) -> list[NodeStatus]:
        """A workflow's nodes with their states and tries, also after it has ended."""
        (target,) = _ids([workflow])
        return list(nodes.every(self._session, ids.split_target(checked_target(target))[0]))

    def machines(self, constraint: str | None = None) -> list[Machine]:
        holds = condition(constraint or "true")
        machines = map(Machine, self._session.view().machine_ads())
        return [machine for machine in machines if holds(parsed_ad(machine))]

    def remove(self, *jobs: object) -> int:
        """Remove jobs, and return how many. Raises Refused if there were none.

        `hold`, `release`, `preempt` and `edit` return and raise in the same way.
        """
        return self._change(requests.Remove, jobs)

    def hold(self, *jobs: object) -> int:
        return self._change(requests.Hold, jobs)

    def release(self, *jobs: object) -> int:
        return self._change(requests.Release, jobs)

    def preempt(self, *jobs: object) -> int:
        """Evict running jobs. Each starts again, from its checkpoint if it has one."""
        return self._change(requests.Preempt, jobs)

    def edit(self, *jobs: object, **attributes: object) -> int:
        """Set attributes, each to ClassAd text or a number: `edit(job, request_memory="4GB")`."""
        from lull.submit import job_edits

        changes = job_edits.Changes.of((name, str(value)) for name, value in attributes.items())
        if not attributes:
            raise InputError("no attribute is given", "Pass attributes by keyword.")
        return job_edits.edit(self._session, Selection.of(_targets(jobs)), changes)

    def _change(self, request: JobsRequest, jobs: Iterable[object]) -> int:
        return self._session.demand(request(_targets(jobs)))[0].jobs or 0


def _targets(jobs: Iterable[object]) -> list[str]:
    if not (targets := [checked_target(job) for job in _ids(jobs)]):
        raise InputError("no job is named", "Pass ids, Jobs or Clusters.")
    return targets


def _awaited(after: object) -> list[str]:
    jobs = after if isinstance(after, Iterable) and not isinstance(after, str | bytes) else [after]
    return [checked_target(job) for job in _ids(jobs)]


def _ids(jobs: Iterable[object]) -> list[object]:
    return [job.id if isinstance(job, Job | Cluster) else job for job in jobs]
