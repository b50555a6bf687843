"""python -m lull_workers.helper transfer in|out|home|clear < REQUEST

Transfers one job's files. It starts in the desktop's folder with the worker's rights, to read the
token, and takes the user's before it touches anything of theirs. It answers on standard output.
"""

import encodings.idna  # noqa: F401  # now, since the user may not be able to read Python's files
import errno
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, Literal, cast

import msgspec
from msgspec.structs import replace

from lull_events.model.measures import Moved, Usage, traffic_of
from lull_events.model.reason_codes import Code
from lull_events.model.records import OutputDelivery
from lull_events.model.requests import Exited, Outcome, StoredOutput, Unstartable
from lull_events.store.connection import Connection, PoolDown
from lull_events.store.web import Web, WebRefused
from lull_formats.errors import LullError
from lull_formats.transfer import displaced, output_archive, selection
from lull_formats.transfer.delivery import Receipt, Unpacker
from lull_formats.transfer.plans import STDERR, STDOUT, Destination, Input, Sandbox, Saved
from lull_formats.transfer.remote import Remote
from lull_workers.base.protocol import (
    CANNOT_FETCH_INPUT,
    CANNOT_SEND_OUTPUT,
    TransferRequest,
    TransferResult,
)
from lull_workers.base.setup import Setup
from lull_workers.system import Undecided, accounts, disk, locks, rights
from lull_workers.transfer.cache import CACHE, make_room
from lull_workers.transfer.server import download, with_retries

_BRIEF_BYTES = 16 * 2**20  # a tenth of a second's work
_TROUBLES = (LullError, OSError, LookupError)
_EXCESS_CODES = {
    "input": Code.MaxTransferInputSizeExceeded.value,
    "output": Code.MaxTransferOutputSizeExceeded.value,
}
_BAD_NAMES = (errno.ENAMETOOLONG, errno.EEXIST, errno.EISDIR, errno.ENOTDIR)  # on any machine


def _lower_priority_for(sizes: Iterable[int]) -> None:
    """Drops to idle priority for a large transfer. A small one could take a minute that way."""
    if any(total > _BRIEF_BYTES for total in accumulate(size + 4096 for size in sizes)):
        rights.lower_priority()


def _sizes_in(folder: str) -> Iterator[int]:
    for parent, _, names in os.walk(folder):
        with suppress(OSError):
            yield from (os.lstat(os.path.join(parent, name)).st_size for name in names)


def fetch_inputs(request: TransferRequest, connection: Connection, quota: int) -> TransferResult:
    """Fills the job's folder before giving it to the user, so nobody can plant a link in it.

    Its URLs and its saved files follow afterwards, with the user's rights.
    """
    sandbox = msgspec.json.decode(request.sandbox, type=Sandbox)
    saved: Saved | None = msgspec.json.decode(request.saved, type=Saved | None)
    staged_size = sum(one.size for one in sandbox.inputs)
    if excess := _excess("input", staged_size, sandbox.most_in):
        return TransferResult(outcome=excess)
    _lower_priority_for(one.size for one in (*sandbox.inputs, saved) if one)
    rights.make_private_folder(folder := Path(request.folder))
    for one in sandbox.inputs:
        (path := folder / one.name).parent.mkdir(parents=True, exist_ok=True)
        if one.digest:
            if request.may_cache:
                with _cached(request, one, connection, quota) as kept:
                    disk.copy_open_file(kept, path)  # the cache may have dropped its name by now
            else:
                download(connection, request.job, one.digest, path, one.name)
            path.chmod(0o755 if one.executable else 0o644)
            os.utime(path, (output_archive.INPUT_TIME, output_archive.INPUT_TIME))
        else:
            path.mkdir(exist_ok=True)
    if request.account is not None:
        rights.give_away(folder, request.account, request.job)
    if sandbox.remote and sandbox.remote.downloads:
        room = None if sandbox.most_in is None else sandbox.most_in - staged_size
        if failure := _download(request, sandbox.remote, room):
            return TransferResult(outcome=failure)
    elif saved:
        _act_for(request)
    if saved:
        there = Destination(request.folder, str(folder / STDOUT), str(folder / STDERR), {}, None)
        unpack = partial(output_archive.unpack, digest=saved.digest, to=there, only_streams=False)
        _fetch(connection, request.job, saved.attempt, unpack)
    return TransferResult()


def _download(request: TransferRequest, remote: Remote, room: int | None) -> Outcome | None:
    """Becomes the job's user, and fetches its URLs."""
    from lull_workers.transfer import url_files

    downloader = url_files.Downloader(remote, request.folder)
    rights.lower_priority()  # the sizes are not known, and later it may lack the right
    _act_for(request)
    try:
        downloader.run(room)
    except url_files.Failure as failure:
        is_excess = isinstance(failure, url_files.TooLarge)
        code = _EXCESS_CODES["input"] if is_excess else CANNOT_FETCH_INPUT
        return Unstartable(f"Failed to fetch the job's input: {failure}", code, failure.number)
    return None


def _cached(
    request: TransferRequest, wanted: Input, connection: Connection, quota: int
) -> BinaryIO:
    """Opens the cached input. It is fetched once, however many jobs want it at the same moment."""
    (path := Path(CACHE, request.owner, wanted.digest)).parent.mkdir(parents=True, exist_ok=True)
    with open(locks.hold(path.with_suffix(".lock"), wait=True), "wb"):
        if not path.exists():
            make_room(path.parent, wanted.size, quota)
            draft = path.with_suffix(".part")
            download(connection, request.job, wanted.digest, draft, wanted.name)
            draft.replace(path)
        os.utime(path)
        return path.open("rb")


def send_outputs(request: TransferRequest, connection: Connection) -> TransferResult:
    sandbox, outcome = msgspec.json.decode(request.sandbox, type=Sandbox), request.outcome
    received, moved = [_staged(request, sandbox)], list[Moved]()
    uploader = None
    if sandbox.remote:
        from lull_workers.transfer import url_files

        downloaded = url_files.downloaded(request.folder)
        received += (Moved(route, 1, file.size) for route, file in downloaded)
        if isinstance(outcome, Exited):
            uploader = url_files.Uploader(sandbox.remote, request.folder)
        sandbox = replace(sandbox, inputs=[*sandbox.inputs, *(file for _, file in downloaded)])
    _lower_priority_for(_sizes_in(request.folder))
    _act_for(request)
    folder = selection.JobFolder(request.folder, sandbox)

    def send(
        selected: selection.Selection, instead: Outcome | None = None, saves: bool = False
    ) -> TransferResult:
        path = f"/files/{request.job}/outputs/{request.attempt}"
        sent = with_retries(lambda web: web.put(path, output_archive.packed(*selected)), connection)
        traffic = traffic_of(_counted(selected.entries), *moved)
        usage = Usage(received=traffic_of(*received), sent=traffic)
        return TransferResult(StoredOutput(*sent, saves), instead, usage=usage)

    succeeded = outcome == Exited(exit_code=sandbox.success_code)
    try:
        if not isinstance(outcome, Exited):
            if sandbox.when == "ON_EXIT_OR_EVICT":
                return send(folder.everything(), saves=True)
            return send(folder.only_streams(selection.STOPPED), saves=sandbox.keeps_output)
        if not succeeded and sandbox.when == "ON_SUCCESS":
            return send(folder.only_streams(selection.FAILED))
        outputs = folder.outputs()
        if excess := _excess("output", _counted(outputs.entries).size, sandbox.most_out):
            return send(folder.only_streams(selection.UNSENT), excess)
        if uploader:
            outputs = outputs._replace(entries=uploader.run(outputs.entries))
            moved += uploader.moved
            if failure := uploader.failure:
                cause = f"{failure}. The files that were not sent return to the job's folder"
                return send(outputs, _cannot_send(cause, failure.number))
        missing = outputs.remarks.left.get(selection.MISSING, [])
        # A job that has failed keeps its own result, which says more than a missing file does.
        lack = _cannot_send(f"it did not make {', '.join(missing)}", errno.ENOENT)
        return send(outputs, lack if missing and succeeded else None)
    except (WebRefused, output_archive.BadArchive, OSError) as error:
        lost = _cannot_send(str(error), getattr(error, "errno", 0) or 0)
        if uploader and uploader.failure:
            lost = _cannot_send(f"{uploader.failure}, and {error}", uploader.failure.number)
        with suppress(WebRefused, OSError):  # the names of the files may be too much as well
            return send(folder.only_streams(selection.UNSENT), lost)
        return send(selection.Selection(folder.streams(), output_archive.Remarks()), lost)


def _staged(request: TransferRequest, sandbox: Sandbox) -> Moved:
    """What the job gets from the server."""
    saved: Saved | None = msgspec.json.decode(request.saved, type=Saved | None)
    sizes = [one.size for one in (*sandbox.inputs, saved) if one and one.digest]
    return Moved("Cedar", len(sizes), sum(sizes))


def _counted(entries: list[output_archive.Entry]) -> Moved:
    sizes = [os.path.getsize(one.path) for one in entries if os.path.isfile(one.path)]
    return Moved("Cedar", len(sizes), sum(sizes))


def _excess(what: Literal["input", "output"], size: int, most: int | None) -> Outcome | None:
    if most is None or size <= most:
        return None
    amounts = f"{-(-size // 2**20):,} MB, and max_transfer_{what}_mb is {most // 2**20:,}"
    return Unstartable(f"The job's {what} is {amounts}", _EXCESS_CODES[what], 0)


def _cannot_send(cause: str, number: int) -> Outcome:
    return Unstartable(
        f"Failed to return the job's output: {cause[:1500]}", CANNOT_SEND_OUTPUT, number
    )


def write_outputs(
    output_delivery: OutputDelivery, account: str | None, connection: Connection
) -> tuple[TransferResult, Receipt]:
    job, attempt, digest, size, to, only_streams = msgspec.structs.astuple(output_delivery)
    _lower_priority_for([size])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # which deletes its half-written files
    unpacker, result = Unpacker(job, attempt, digest, to), TransferResult()
    try:
        _act_at_home(account)
        _fetch(connection, job, attempt, partial(unpacker.unpack, only_streams=only_streams))
    except _TROUBLES as error:
        result = _failure(error, is_passing=isinstance(error, PoolDown | Undecided))
    return result, unpacker.receipt()


def clear(folder: bytes | None, files: list[str], account: str | None) -> TransferResult:
    """Deletes the displaced files in a user's folder that have expired, and the named files."""
    _act_at_home(account)
    if folder:
        displaced.clear(os.fsdecode(folder))
    for path in files:
        with suppress(OSError):
            os.unlink(path)
    return TransferResult()


def _fetch(
    connection: Connection, job: str, attempt: int, unpack: Callable[[BinaryIO], None]
) -> None:
    def fetch(web: Web) -> None:
        with web.call("GET", f"/files/{job}/outputs/{attempt}") as response:
            unpack(cast(BinaryIO, response))

    with_retries(fetch, connection)


def _act_for(request: TransferRequest) -> None:
    if request.account is not None:
        accounts.become(request.account, is_admitted=True, job=request.job)


def _act_at_home(account: str | None) -> None:
    """For the user's own files, which belong to no job."""
    if account is not None:
        accounts.become(account, job="")


def _failure(error: Exception, is_passing: bool) -> TransferResult:
    details = str(error)[:1500].encode(errors="replace").decode()
    return TransferResult(trouble=details, is_passing=is_passing)


def main(task: str) -> TransferResult | tuple[TransferResult, Receipt]:
    setup = Setup.read(Path.cwd())
    connection = Connection(setup.token, timeout_s=10)
    given = sys.stdin.buffer.read()
    try:
        if task == "home":
            return write_outputs(
                *msgspec.json.decode(given, type=tuple[OutputDelivery, str | None]), connection
            )
        if task == "clear":
            return clear(
                *msgspec.json.decode(given, type=tuple[bytes | None, list[str], str | None])
            )
        request = msgspec.json.decode(given, type=TransferRequest)
        if task == "out":
            return send_outputs(request, connection)
        return fetch_inputs(request, connection, setup.settings.transfer_quota_mb * 2**20)
    except _TROUBLES as error:
        # A full disk, or a server that is away, is no fault of the job's.
        is_the_disks = isinstance(error, OSError) and error.errno not in _BAD_NAMES
        is_passing = isinstance(error, PoolDown) or (task == "in" and is_the_disks)
        return _failure(error, is_passing)


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(main(sys.argv[1])))
