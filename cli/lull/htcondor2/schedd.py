"""`Schedd`: the pool's one queue and its history."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from .classad import ClassAd, ExprTree, as_written
from .collector import constraint_text, names_of
from .enums import JobAction, QueryOpt, TransactionFlag
from .errors import ClassAdException
from .library import text
from .link import call, warn
from .submit import OWN_ITEMS, Submit
from .unsupported import method, refuse

_ID = re.compile(r"([0-9]+)(?:\.([0-9]+))?")
_USERS = "Use 'lull user' and 'lull share'."


class SubmitResult:
    def __init__(self, clusterad: ClassAd, first_proc: int, num_procs: int, spooled: bool) -> None:
        self._clusterad = clusterad
        self._first_proc = first_proc
        self._num_procs = num_procs
        self._is_spooled = spooled

    def cluster(self) -> int:
        return int(self._clusterad["ClusterId"])

    def clusterad(self) -> ClassAd:
        return self._clusterad

    def first_proc(self) -> int:
        return self._first_proc

    def num_procs(self) -> int:
        return self._num_procs

    __int__ = cluster

    def __str__(self) -> str:
        place = f"{self.cluster()},{self._first_proc}"
        return f"Submitted {self._num_procs} jobs into cluster {place} :\n{self._clusterad}"

    def __repr__(self) -> str:
        jobs = f"cluster={self.cluster()}, first_proc={self._first_proc}"
        return f"SubmitResult({jobs}, num_procs={self._num_procs}, clusterad={self._clusterad})"


class Schedd:
    """A `job_spec` is a cluster's number, an id such as "5.0", a list of ids, or a constraint."""

    _ad: ClassVar[type[ClassAd]] = ClassAd
    _call: Any = staticmethod(call)

    def __init__(self, location: ClassAd | None = None) -> None:
        if not (location is None or isinstance(location, ClassAd)):
            raise TypeError("location must be a ClassAd")
        self._pool = self._call("pool.reached", None if location is None else location["MyAddress"])

    def submit(
        self,
        description: Submit,
        count: int = 0,
        spool: bool = False,
        itemdata: Iterable[Any] | None = OWN_ITEMS,
        queue: str | None = None,
    ) -> SubmitResult:
        if not isinstance(description, Submit):
            raise TypeError("description must be a Submit object")
        if queue is not None:
            if count or itemdata is not OWN_ITEMS:
                raise ValueError("queue and count/itemdata are mutually exclusive")
            description = description.__copy__()
            description.setQArgs(queue)
        job = (dict(description), description._statement(count, itemdata))
        ad, jobs, warnings = self._call("submitting.submit", self._pool, *job, bool(spool), None)
        warn(warnings)
        return SubmitResult(self._ad.from_texts(ad), 0, jobs, spool)

    def spool(self, result: SubmitResult) -> None:
        """Has nothing left to do, since `submit` has sent the inputs."""
        if not result._is_spooled:
            raise ValueError("result must have come from submit() with spool set")

    def retrieve(self, job_spec: object) -> None:
        self._call("jobs.retrieve", self._pool, _named(job_spec)[0])

    def query(
        self,
        constraint: object = "True",
        projection: Iterable[str] = (),
        callback: Callable[[ClassAd], Any] | None = None,
        limit: int = -1,
        opts: QueryOpt = QueryOpt.Default,
    ) -> list[Any]:
        own, summed = QueryOpt.DefaultMyJobsOnly, QueryOpt.SummaryOnly
        if int(opts) & ~int(own | summed):
            refuse(repr(QueryOpt(opts)), "Query the jobs, and group them in Python.")
        which = (self._pool, constraint_text(constraint), bool(opts & own))
        if opts & summed:
            found = [self._call("jobs.summary", *which)]
        else:
            found = self._call("jobs.queued", *which, names_of(projection), int(limit))
        ads = map(self._ad.from_texts, found)
        return [one for one in (map(callback, ads) if callback else ads) if one is not None]

    def history(
        self,
        constraint: object = None,
        projection: Iterable[str] = (),
        match: int = -1,
        since: object = None,
    ) -> Any:
        """The jobs that have left the queue, the latest first, and back to the job `since`."""
        if not (since is None or isinstance(since, (int, str, ExprTree))):
            raise TypeError("since must be an int, string, or ExprTree")
        stop = None if since is None else _named(since)[0]
        which = (constraint_text(constraint), names_of(projection), int(match), stop)
        return list(map(self._ad.from_texts, self._call("jobs.history", self._pool, *which)))

    def act(self, action: JobAction, job_spec: object, reason: object = None) -> Any:
        if not isinstance(action, JobAction):
            raise TypeError("action must be a JobAction")
        if action in (JobAction.Suspend, JobAction.Continue):
            refuse(f"JobAction.{action.name}", "Only its desktop freezes a job. Use Hold.")
        why = reason[0] if isinstance(reason, tuple) else reason
        why = "Python-initiated action" if why is None else text(why, "reason")
        return self._ad(self._call("actions.act", self._pool, action.name, *_named(job_spec), why))

    def edit(
        self,
        job_spec: object,
        attr: str,
        value: object,
        flags: TransactionFlag = TransactionFlag.Default,
    ) -> int:
        """Sets an attribute, and returns the number of jobs. A string is an expression."""
        change = (text(attr, "attr"), as_written(value))
        return int(self._call("actions.edit", self._pool, *_named(job_spec), *change))

    def reschedule(self) -> None:
        """Does nothing, since the scheduler matches jobs as they come."""

    jobEpochHistory = method("jobEpochHistory", "Use 'lull events' or the job log.")
    daemonHistory = method("daemonHistory", "Use the pool's metrics.")
    refreshGSIProxy = method("GSI proxies", "Send the file with transfer_input_files.")
    get_claims = method("claims", "Query the running jobs for RemoteHost.")
    create_ocu = remove_ocu = query_ocu = method("OCUs", _USERS)
    export_jobs = unexport_jobs = import_exported_job_results = method(
        "exporting jobs", "Remove them, and submit them to the other pool."
    )
    queryUserAds = addUserRec = enableUserRec = disableUserRec = method("user records", _USERS)
    removeUserRec = updateUserRec = queryUserAds
    queryProjectAds = addProjectRec = enableProjectRec = method("project records", _USERS)
    disableProjectRec = removeProjectRec = updateProjectRec = queryProjectAds


def _named(job_spec: object) -> tuple[str, list[str] | None]:
    """A constraint for the jobs, and their ids if each is named singly."""
    if isinstance(job_spec, ExprTree):
        return as_written(job_spec), None
    if isinstance(job_spec, int):
        job_spec = str(int(job_spec))
    if isinstance(job_spec, str) and not _ID.fullmatch(job_spec):
        try:
            ExprTree(job_spec)
        except ClassAdException as error:
            raise ValueError(f"the job_spec is neither an id nor a constraint: {error}") from None
        return text(job_spec, "job_spec"), None
    names = [job_spec] if isinstance(job_spec, str) else job_spec
    if not isinstance(names, list):
        raise TypeError("the job_spec must be a list of strings, a string, an int, or an ExprTree")
    tests, jobs = [], []
    for name in names:
        if not (found := _ID.fullmatch(text(name, "each id of the job_spec"))):
            raise ValueError(f"{name!r} in the job_spec is not of the form clusterID[.procID]")
        tests.append(f"ClusterId == {int(found[1])}")
        if found[2]:
            tests[-1] += f" && ProcId == {int(found[2])}"
            jobs.append(f"{int(found[1])}.{int(found[2])}")
    return " || ".join(tests) or "false", jobs if len(jobs) == len(tests) else None
