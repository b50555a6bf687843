"""The older `Submit` and `Schedd`, with their transactions and iterators."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from .. import schedd, submit
from ..enums import JobAction, QueryOpt, TransactionFlag
from ..link import warn
from ..schedd import SubmitResult
from ..submit import assignments
from ..unsupported import method
from .classad import ClassAd
from .errors import HTCondorValueError, call


class Submit(submit.Submit):
    _ad = ClassAd
    _call = staticmethod(call)

    @staticmethod
    def _as_value(value: object) -> str:
        if isinstance(value, bytes):
            return value.decode()
        return repr(value) if isinstance(value, ClassAd) else str(value)

    def __setitem__(self, name: str, value: object) -> None:
        name = f"MY.{name[1:]}" if name.startswith("+") else name
        super().__setitem__(name, self._as_value(value))

    def __delitem__(self, name: str) -> None:
        if self._commands.pop(submit.key_of(name), None) is None:
            raise KeyError(name)

    def __str__(self) -> str:
        return assignments(self) + f"queue {self._queue}" * bool(self._queue)

    def __repr__(self) -> str:
        return repr(dict(self))

    def itemdata(self, qargs: str | None = None) -> Iterator[Any]:
        rows = super().itemdata(qargs or None) or ()
        return iter([row["Item"] if list(row) == ["Item"] else row for row in rows])

    def queue(self, txn: Transaction, count: int = 0, ad_results: list[Any] | None = None) -> int:
        """Adds jobs to the transaction, and returns their cluster."""
        if count and self._queue:
            raise HTCondorValueError("the description has a queue statement. Give no count.")
        return txn._add(self, self._statement(count), ad_results, True).cluster()

    def queue_with_itemdata(
        self,
        txn: Transaction,
        count: int = 1,
        itemdata: Iterable[Any] | None = None,
        spool: bool = False,
    ) -> SubmitResult:
        statement = self._statement(count, itemdata)
        return txn._add(self, statement, None, False, spool)


class _Cluster:
    """A cluster that a transaction has yet to submit. `text` has its queue statements."""

    def __init__(self, number: int, description: Submit, spool: bool) -> None:
        self.number = number
        self.description = description
        self.first = self.last = dict(description)
        self.spool = spool
        self.text = ""
        self.jobs = 0

    def changes(self, now: Mapping[str, str]) -> dict[str, str]:
        cleared = dict.fromkeys(self.last.keys() - now.keys(), "")
        return cleared | {name: one for name, one in now.items() if self.last.get(name) != one}


class Transaction:
    """Jobs get their cluster's number at once, and are queued as the `with` block ends."""

    def __init__(self, pool: str) -> None:
        self._pool = pool
        self._clusters: list[_Cluster] | None = []  # None once it has ended

    def __enter__(self) -> Transaction:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        clusters, self._clusters = self._clusters, None
        if clusters and not failure:
            parts = [(one.first, one.text, one.spool, one.number) for one in clusters]
            warn(call("submitting.submit_all", self._pool, parts))

    def _add(
        self,
        description: Submit,
        statement: str,
        ad_results: list[Any] | None,
        may_extend: bool,
        spool: bool = False,
    ) -> SubmitResult:
        """A description that is queued again adds to its cluster, with its commands of the time."""
        if self._clusters is None:
            raise HTCondorValueError("the transaction has ended. Begin another.")
        commands, last = dict(description), self._clusters[-1] if self._clusters else None
        if may_extend and last and last.description is description:
            cluster = last
        else:
            cluster = _Cluster(call("submitting.reserve", self._pool), description, spool)
        common, jobs = call("descriptions.checked", commands, statement, cluster.number)
        if cluster is not last:
            self._clusters.append(cluster)
        cluster.text += assignments(cluster.changes(commands)) + statement
        first, cluster.last = cluster.jobs, commands
        cluster.jobs += jobs
        if ad_results is not None:
            ads = call("descriptions.ads", cluster.first, cluster.text, cluster.number, 0, "")
            ad_results += map(ClassAd.from_texts, ads[first:])
        return SubmitResult(ClassAd.from_texts(common), first, jobs, spool)


class QueryIterator(Iterator[Any]):
    def __init__(self, ads: list[Any], tag: str = "") -> None:
        self._left = ads[::-1]
        self._tag = tag

    def __next__(self) -> Any:
        if not self._left:
            raise StopIteration
        return self._left.pop()

    def nextAdsNonBlocking(self) -> list[Any]:
        return list(self)

    def done(self) -> bool:
        return not self._left

    def tag(self) -> str:
        return self._tag


def poll(queries: Iterable[QueryIterator], timeout_ms: int = 20_000) -> Iterator[QueryIterator]:
    return iter(queries)  # each has its whole answer already


class Schedd(schedd.Schedd):
    _ad = ClassAd
    _call = staticmethod(call)

    def __init__(self, location_ad: ClassAd | None = None) -> None:
        super().__init__(location_ad)

    def transaction(
        self, flags: int = TransactionFlag.Default, continue_txn: bool = False
    ) -> Transaction:
        return Transaction(self._pool)

    def submit(  # type: ignore[override]
        self,
        description: Submit,
        count: int = 1,
        spool: bool = False,
        ad_results: list[Any] | None = None,
        itemdata: Iterable[Any] | None = None,
    ) -> SubmitResult:
        if not isinstance(description, submit.Submit):
            raise HTCondorValueError("Lull does not support submitting a ClassAd. Pass a Submit.")
        result = super().submit(description, count, spool, itemdata)
        if ad_results is not None:
            jobs = f"ClusterId == {result.cluster()}"
            found = {ad["ProcId"]: ad for ad in (*self.query(jobs), *self.history(jobs))}
            ad_results += (found[proc] for proc in sorted(found))
        return result

    def spool(self, ad_list: object) -> None:
        """Has nothing left to do, since `submit` has sent the inputs."""

    def query(
        self,
        constraint: object = "",
        projection: Iterable[str] = (),
        callback: Callable[[Any], Any] | None = None,
        limit: int = -1,
        opts: QueryOpt = QueryOpt.Default,
        attr_list: Iterable[str] = (),  # the projection's earlier name
    ) -> list[Any]:
        return super().query(constraint, projection or attr_list, callback, limit, opts)

    def xquery(
        self,
        constraint: object = "",
        projection: Iterable[str] = (),
        limit: int = -1,
        opts: QueryOpt = QueryOpt.Default,
        name: str | None = None,
        requirements: object = None,  # the constraint's earlier name
    ) -> QueryIterator:
        constraint = constraint if requirements is None else requirements
        return QueryIterator(self.query(constraint, projection, None, limit, opts), name or "")

    def history(
        self,
        constraint: object = None,
        projection: Iterable[str] = (),
        match: int = -1,
        since: object = None,
        requirements: object = None,
    ) -> QueryIterator:
        constraint = constraint if requirements is None else requirements
        return QueryIterator(super().history(constraint, projection, match, since))

    def act(self, action: JobAction, job_spec: object, reason: object = None) -> Any:
        return super().act(
            action, job_spec, reason.decode() if isinstance(reason, bytes) else reason
        )

    submitMany = insert_jobs = method("submitting ClassAds", "Pass a Submit to submit().")
    edit_multiple = method("edit_multiple", "Call edit() for each attribute.")
    negotiate = method("negotiating", "The pool's scheduler does the matching.")
    query_users = enable_users = disable_users = schedd.Schedd.queryUserAds
    enable_users_matching = disable_users_matching = query_users
