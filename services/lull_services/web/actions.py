"""What a page with a pass can do. Each is a request to the caller's inbox, with their rights."""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial

from msgspec import Struct
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from lull_events.model import ids, more_memory, requests, reruns
from lull_events.model.home_calls import RerunFailures, Resubmitted
from lull_events.model.records import ClusterRecord
from lull_events.store import cluster_views
from lull_services.web import passes, targets, wording
from lull_services.web.calls import Call, Site, as_json, with_pass
from lull_services.web.controls import DRAIN_TIMES
from lull_services.web.homes import Homes

_REASON = "via the status page"
_TARGETS_PER_REQUEST = 5000  # nobody is served while the scheduler reads a request
_RERUNS_KEPT_S = 3600


class Result(Struct):
    message: str
    warnings: list[str] = []
    cluster: int | None = None  # a new one


def _target(call: Call) -> str:
    cluster, proc = targets.named(call)
    return str(cluster) if proc is None else ids.job_id(cluster, proc)


def _jobs(target: str, count: int | None) -> str:
    return f"job {target}" if "." in target else wording.counted(count or 0, "job")


def _change(
    request: type[requests.Hold | requests.Release | requests.Remove], done: str, call: Call
) -> Result:
    answer = call.demand(request([target := _target(call)], _REASON))
    return Result(f"{done} {_jobs(target, answer.jobs)}.", answer.warnings)


def _memory_mb(call: Call) -> int:
    return more_memory.amount_mb(call.request.query_params.get("memory", ""))


def _raise_memory(call: Call) -> Result:
    (number, proc), target, memory_mb = targets.named(call), _target(call), _memory_mb(call)
    state = cluster_views.read(call.connection, [(number, proc)])
    plan = more_memory.of_queued(state, number, proc, memory_mb)
    edits = [
        call.demand(requests.Edit(part, attributes))
        for jobs, attributes in plan.edits
        for part in _in_parts(jobs)
    ]
    releases = (requests.Release(part, _REASON) for part in _in_parts(plan.released))
    released = sum(call.ask(request).jobs or 0 for request in releases)
    edited = _jobs(target, sum(answer.jobs or 0 for answer in edits))
    which = f"{released:,} that had run out" if proc is None else "it"
    then = f", and released {which}" * bool(released)
    return Result(
        f"Set the memory of {edited} to {wording.memory(memory_mb)}{then}.", edits[0].warnings
    )


def _in_parts(jobs: list[str]) -> Iterator[list[str]]:
    for start in range(0, len(jobs), _TARGETS_PER_REQUEST):
        yield jobs[start : start + _TARGETS_PER_REQUEST]


def _drain(call: Call) -> Result:
    name = call.request.path_params["target"]
    within_s, when = DRAIN_TIMES[call.choice("time", DRAIN_TIMES) or next(iter(DRAIN_TIMES))]
    call.demand(requests.Drain(name, within_s, f"requested {_REASON}"))
    return Result(f"{name} starts no more jobs. Its running jobs leave {when}.")


def _cancel_drain(call: Call) -> Result:
    call.demand(requests.CancelDrain(name := call.request.path_params["target"]))
    return Result(f"{name} is back in service.")


_ACTIONS: dict[str, Callable[[Call], Result]] = {
    "hold": partial(_change, requests.Hold, "Held"),
    "release": partial(_change, requests.Release, "Released"),
    "remove": partial(_change, requests.Remove, "Removed"),
    "memory": _raise_memory,
    "drain": _drain,
    "cancel-drain": _cancel_drain,
}


def _rerun_question(call: Call) -> tuple[ClusterRecord, RerunFailures]:
    cluster, _ = targets.job(call)
    if not call.is_user(cluster.owner):
        raise HTTPException(403, f"Only its user, {cluster.owner}, may rerun this cluster.\n")
    if targets.named(call)[1] is not None:
        raise HTTPException(400, "Name the cluster, since all its failures are rerun.\n")
    memory_mb = _memory_mb(call) if "memory" in call.request.query_params else None
    return cluster, RerunFailures(cluster.id, memory_mb)


class _Reruns:
    """A page numbers each rerun, and a repeated one gets the answer of the first."""

    def __init__(self, site: Site, homes: Homes) -> None:
        self._site, self._homes = site, homes
        self._begun: dict[tuple[RerunFailures, str], asyncio.Task[Result]] = {}

    async def serve(self, request: Request) -> Response:
        cluster, question = await run_in_threadpool(with_pass, self._site, request, _rerun_question)
        if (key := (question, request.query_params.get("once", "")[:100])) not in self._begun:
            self._begun[key] = asyncio.create_task(self._rerun(request, cluster, question))
            asyncio.get_running_loop().call_later(_RERUNS_KEPT_S, self._begun.pop, key)
        return as_json(await asyncio.shield(self._begun[key]))

    async def _rerun(
        self, request: Request, cluster: ClusterRecord, question: RerunFailures
    ) -> Result:
        filesystem = cluster.string("FileSystemDomain", 0)
        try:
            new = await self._homes.ask(request, cluster.owner, filesystem, question)
        except HTTPException as refusal:
            said, command = refusal.detail.strip(), reruns.command(cluster.id, question.memory_mb)
            if command not in said:  # the home adds to it the values that are missing
                refusal.detail = f"{said} In a terminal, run: {command}\n"
            raise
        if not isinstance(new, Resubmitted):
            raise HTTPException(502, "The jobs' home has answered another question.\n")
        message = f"Submitted {wording.counted(new.jobs, 'job')} again, as cluster {new.cluster}."
        return Result(message, [one.removeprefix("warning: ") for one in new.warnings], new.cluster)


def routes(site: Site, homes: Homes) -> list[Route]:
    def time_left(request: Request) -> Response:
        return with_pass(site, request, lambda _: as_json(passes.check(request, site.disk)[1]))

    def act(action: Callable[[Call], Result], request: Request) -> Response:
        return as_json(with_pass(site, request, action))

    endpoints: dict[str, Callable[..., object]] = {
        "pass": time_left,
        "rerun/{target}": _Reruns(site, homes).serve,
        **{f"{name}/{{target}}": partial(act, action) for name, action in _ACTIONS.items()},
    }
    return [Route(f"/api/{path}", serve, methods=["POST"]) for path, serve in endpoints.items()]
