"""Upload and download of jobs' files. Users get their own, desktops their live attempts'."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import closing, suppress
from functools import cache, lru_cache
from typing import BinaryIO, NamedTuple

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from lull_events.model import ids, keys
from lull_events.model.records import ClusterRecord, JobRecord
from lull_events.store import views
from lull_formats import software
from lull_formats.errors import InputError
from lull_formats.transfer import plans
from lull_services.storage.file_store import checkpoint_name, output_name
from lull_services.web.calls import Call, Site, as_json, authenticated, route
from lull_services.web.stores import FileStore, Upload

_MOST_ASKED_BYTES = 8 * 2**20
_PIECE_BYTES = 2**21  # each is handed to a thread, which costs more than a small one's work
_DOWNLOAD = {"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff"}
_NOT_YOURS = "There is no such file, or you may not read it.\n"


class _Target(NamedTuple):
    store: FileStore
    user: str
    name: str | None  # None stores it under its digest


@cache
def _store(site: Site) -> FileStore:
    return FileStore(site.disk, "files", site.folder.settings().transfer_quota_mb * 2**20)


@cache
def _checkpoints(site: Site) -> FileStore:
    return FileStore(site.disk, "checkpoints", site.folder.settings().checkpoint_quota_mb * 2**20)


def _inputs_target(call: Call) -> _Target:
    principal = call.connection.token.principal
    if principal.role not in ("user", "admin"):
        raise HTTPException(403, "Only a user stores a job's inputs.\n")
    return _Target(_store(call.site), principal.name, None)


def _quota(call: Call) -> Response:
    return as_json(_inputs_target(call).store.quota)


def _job(call: Call) -> tuple[ClusterRecord, JobRecord]:
    views.catch_up(call.connection, keys.QUEUE_VIEW)
    job = views.stored_job(call.connection, call.request.path_params["job"])
    cluster = job and call.connection.call("HGET", keys.CLUSTERS, ids.split_id(job.id)[0])
    if not (job and cluster):
        raise HTTPException(404, _NOT_YOURS)
    return _decoded(cluster), job


@lru_cache(maxsize=4)
def _decoded(cluster: bytes) -> ClusterRecord:
    return msgspec.json.decode(cluster, type=ClusterRecord)


def _is_its_desktop(call: Call, job: JobRecord) -> bool:
    principal = call.connection.token.principal
    return (
        principal.role == "desktop"
        and job.attempt is not None
        and job.attempt.machine == principal.name
    )


def _download(store: FileStore, user: str, name: str) -> Response:
    try:
        file = os.fdopen(store.disk.open_file(store.name, user, name), "rb", buffering=0)
    except FileNotFoundError:
        raise HTTPException(404, "The server no longer has that file.\n") from None
    headers = _DOWNLOAD | {"Content-Length": str(os.fstat(file.fileno()).st_size)}
    return StreamingResponse(_pieces_of(file), 200, headers, "application/octet-stream")


def _pieces_of(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while piece := file.read(_PIECE_BYTES):
            yield piece


def _input(call: Call) -> Response:
    (cluster, job), digest = _job(call), call.request.path_params["digest"]
    manifest = cluster.string(plans.MANIFEST, job.proc)
    is_named = f",{digest}," in manifest or digest == cluster.string(software.DIGEST, job.proc)
    if not (_is_its_desktop(call, job) and plans.DIGEST.fullmatch(digest) and is_named):
        raise HTTPException(404, _NOT_YOURS)
    return _download(_store(call.site), cluster.owner, digest)


def _output(call: Call) -> Response:
    (cluster, job), attempt = _job(call), call.request.path_params["attempt"]
    if job.saved and job.saved.attempt.number == attempt and _is_its_desktop(call, job):
        return _download(_store(call.site), cluster.owner, output_name(job.id, attempt))
    is_theirs = call.is_user(cluster.owner)
    waits = job.undelivered and job.undelivered.attempt.number == attempt
    if not (waits and (is_theirs or call.is_home(cluster.string("FileSystemDomain", job.proc)))):
        raise HTTPException(404, _NOT_YOURS)
    return _download(_store(call.site), cluster.owner, output_name(job.id, attempt))


def _checkpoint(call: Call) -> Response:
    (cluster, job), asked = _job(call), call.request.path_params
    which = (asked["attempt"], asked["number"])
    if not (
        _is_its_desktop(call, job) and which in [(c.attempt, c.number) for c in job.checkpoints]
    ):
        raise HTTPException(404, _NOT_YOURS)
    return _download(_checkpoints(call.site), cluster.owner, checkpoint_name(job.id, *which))


def _attempt_target(call: Call) -> _Target:
    """Where to store an attempt's output, or one of its checkpoints."""
    (cluster, job), attempt = _job(call), call.request.path_params["attempt"]
    if not (job.attempt and job.attempt.number == attempt and _is_its_desktop(call, job)):
        raise HTTPException(403, "That attempt is not live on this machine.\n")
    if (number := call.request.path_params.get("number")) is None:
        return _Target(_store(call.site), cluster.owner, output_name(job.id, attempt))
    if number <= job.attempt.checkpoints:
        raise HTTPException(403, "That checkpoint is recorded, and cannot be replaced.\n")
    return _Target(_checkpoints(call.site), cluster.owner, checkpoint_name(job.id, attempt, number))


async def _in_large_pieces(request: Request) -> AsyncIterator[list[bytes]]:
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        if (size := size + len(chunk)) >= _PIECE_BYTES or not chunk:  # the last one is empty
            yield chunks
            chunks, size = [], 0


async def _write_while_receiving(
    pieces: AsyncIterator[list[bytes]], write: Callable[[list[bytes]], None]
) -> None:
    """Writes each piece in a thread while the next one arrives."""
    writing = None
    try:
        async for piece in pieces:
            if writing:
                await writing
            writing = asyncio.ensure_future(run_in_threadpool(write, piece))
    finally:
        if writing:
            await writing


def _upload_route(site: Site, path: str, target_of: Callable[[Call], _Target]) -> Route:
    async def endpoint(request: Request) -> Response:
        pieces = _in_large_pieces(request)
        try:
            target = await run_in_threadpool(authenticated, site, request, target_of, False)
            with closing(await run_in_threadpool(Upload, target.store, target.user)) as upload:
                await _write_while_receiving(pieces, upload.write)
                return PlainTextResponse(await run_in_threadpool(upload.finish, target.name))
        except ClientDisconnect:
            return Response(status_code=400)
        except HTTPException as error:
            if error.status_code not in (403, 404):  # do not read an unknown caller's body
                raise
            refusal = PlainTextResponse(error.detail, error.status_code)
        except InputError as error:
            refusal = PlainTextResponse(f"{error}\n", 413)
        except OSError as error:
            message = f"the server cannot store the file: {error.strerror}. Tell its admin.\n"
            refusal = PlainTextResponse(message, 507)
        with suppress(ClientDisconnect):  # read the rest, or the sender would miss the reason
            async for _ in pieces:
                pass
        return refusal

    return Route(path, endpoint, methods=["PUT"])


def _lacking_route(site: Site) -> Route:
    def find_lacking(user: str, body: bytes) -> list[str]:
        sizes = msgspec.json.decode(body, type=dict[str, int])
        store = _store(site)
        lacking = site.disk.lacking(store.name, user, list(filter(plans.DIGEST.fullmatch, sizes)))
        store.check_room(user, sum(sizes[digest] for digest in lacking))
        return lacking

    async def endpoint(request: Request) -> Response:
        user = (await run_in_threadpool(authenticated, site, request, _inputs_target, False)).user
        length = request.headers.get("Content-Length", "")
        if not (length.isdecimal() and len(length) < 10 and int(length) <= _MOST_ASKED_BYTES):
            raise HTTPException(413, "Ask about fewer files at a time.\n")
        try:
            return as_json(await run_in_threadpool(find_lacking, user, await request.body()))
        except (InputError, msgspec.DecodeError) as error:
            raise HTTPException(400, f"{error}\n") from None

    return Route("/files/lacking", endpoint, methods=["POST"])


def routes(site: Site) -> list[Route]:
    checkpoint = "/files/{job}/checkpoints/{attempt:int}/{number:int}"
    return [
        route(site, "/files/quota", _quota, with_tickets=False),
        _lacking_route(site),
        _upload_route(site, "/files/inputs", _inputs_target),
        _upload_route(site, "/files/{job}/outputs/{attempt:int}", _attempt_target),
        _upload_route(site, checkpoint, _attempt_target),
        route(site, checkpoint, _checkpoint, with_tickets=False),
        route(site, "/files/{job}/inputs/{digest}", _input, with_tickets=False),
        route(site, "/files/{job}/outputs/{attempt:int}", _output, with_tickets=False),
    ]
