"""python -m lull_workers.helper checkpoint take|restore|remove < REQUEST

Takes one checkpoint and sends it to the server, or fetches one and restores it. It starts with the
worker's rights, and takes the user's before it touches anything of theirs. It works in a folder
that the user cannot reach by any path, since CRIU trusts an image with its own rights.
"""

import errno
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

import msgspec
from msgspec import Struct

from lull_events.model.checkpoints import Resume
from lull_events.model.requests import Declined, Unrestorable
from lull_events.store.connection import Connection, PoolDown
from lull_events.store.web import Web, WebRefused
from lull_formats.errors import LullError
from lull_formats.transfer import output_archive
from lull_formats.transfer.plans import SCRATCH_OWN, Destination, is_inside
from lull_workers.base.setup import Setup
from lull_workers.runtimes.checkpoints import files
from lull_workers.runtimes.checkpoints.files import Manifest, Upload
from lull_workers.runtimes.checkpoints.messages import (
    CheckpointError,
    CheckpointRequest,
    Failed,
    Restored,
    Stored,
    Taken,
)
from lull_workers.system import accounts, rights, run_helper
from lull_workers.transfer.server import with_retries

if TYPE_CHECKING:
    from lull_workers.runtimes.checkpoints import destination

_MANIFEST = "manifest.json"


def take(request: CheckpointRequest, connection: Connection) -> Stored:
    _enter_image_folder(request)
    if request.checkpointing.criu:
        from lull_workers.runtimes.criu import images  # only Linux can import it

        manifest = images.take(request)
    else:
        elsewhere = _destination_of(request)
        _become_user(request)
        manifest = _of_own_files(request)
        if elsewhere:
            manifest = elsewhere.send(manifest.kept, partial(_is_recorded, request, connection))
    Path(_MANIFEST).write_bytes(msgspec.json.encode(manifest))
    _send(Taken())
    entries = [output_archive.Entry(name, name) for name in os.listdir()]
    path = f"/files/{request.job}/checkpoints/{request.attempt}/{request.number}"
    return Stored(
        request.number,
        *with_retries(lambda web: web.put(path, output_archive.packed(entries)), connection),
    )


def _destination_of(request: CheckpointRequest) -> "destination.Destination | None":
    if not request.checkpointing.has_destination:
        return None
    from lull_workers.runtimes.checkpoints import destination  # which imports fsspec

    return destination.Destination(request)


def _is_recorded(request: CheckpointRequest, connection: Connection, upload: Upload) -> bool:
    """Whether the server still has the checkpoint, for a later attempt to start from."""

    def ask(web: Web) -> bool:
        path = f"/files/{request.job}/checkpoints/{upload.attempt}/{upload.number}"
        with suppress(WebRefused), web.call("GET", path):
            return True
        return False

    return with_retries(ask, connection)


def remove(request: CheckpointRequest) -> None:
    """Removes all the job's checkpoints from its checkpoint_destination."""
    rights.lower_priority()
    if os.path.isdir(request.checkpointing.folder) and (elsewhere := _destination_of(request)):
        _become_user(request)
        elsewhere.remove_all()


def _of_own_files(request: CheckpointRequest) -> Manifest:
    """The checkpoint of a program that saves its own state. In place, only streams are copied."""
    if request.sandbox is None:
        return Manifest(files.keep((), b"/", map(os.fsencode, request.streams), links=False))
    folder = os.fsencode(request.sandbox)
    changed = files.changed_in(folder, request.checkpointing.names, files.inputs_of(request))
    changed = (n for n in changed if os.fsdecode(n).partition("/")[0] not in SCRATCH_OWN)
    return Manifest(files.keep(changed, folder, (), links=False))


def restore(request: CheckpointRequest, resume: Resume, connection: Connection) -> Restored:
    _enter_image_folder(request)
    try:
        with_retries(partial(_fetch, request, resume), connection)
        manifest = msgspec.json.decode(Path(_MANIFEST).read_bytes(), type=Manifest)
        if not resume.is_image:
            _check_own_files(request, manifest)
    except (
        WebRefused,
        output_archive.BadArchive,
        ValueError,
        RecursionError,
        FileNotFoundError,
    ) as error:
        cause = f"the server's copy is damaged or gone ({_reason_of(error)})"
        return Restored(failure=Unrestorable(cause, is_lost=True))
    except (PoolDown, OSError) as error:
        return Restored(
            failure=Declined(f"Failed to fetch the job's checkpoint: {_reason_of(error)}")
        )
    if resume.is_image:
        from lull_workers.runtimes.criu import images

        images.prepare_restore(request, manifest)
        if resume.ran_on and (why := images.obstacle(request, resume, manifest)):
            return Restored(failure=Unrestorable(_reason_of(why), is_lost=True))
    else:
        elsewhere = _destination_of(request)
        _become_user(request)
        if elsewhere and (failure := elsewhere.fetch(manifest)):
            return Restored(failure=failure)
    files.check_alike(manifest.mapped)
    folder, streams = os.fsencode(request.sandbox or "/"), [*map(os.fsencode, request.streams)]
    label, ahead = f"{request.job}-{request.attempt}", list[bytes]()
    try:
        for path in files.restore(manifest.kept, folder, resume.ran_on, streams, label):
            ahead.append(path)
        if resume.is_image:
            images.restore(request, resume)
    except (LullError, OSError) as error:
        if not ahead:
            raise
        # The next restore finds those files in order, and will not name them.
        done = f"it put back {_listed(ahead):.500} (what was newer is in hidden .cut files)"
        raise CheckpointError(f"{done}, and then {error}") from None
    written = [one.path for one in manifest.kept if os.path.isabs(one.path)]
    return Restored(written, manifest.leader, manifest.program or manifest.leader, _listed(ahead))


def _listed(paths: list[bytes]) -> str:
    more = f" and {len(paths) - 3} more" * (len(paths) > 3)
    return b", ".join(paths[:3]).decode(errors="replace")[:1500] + more


def _fetch(request: CheckpointRequest, resume: Resume, web: Web) -> None:
    here = Destination(os.getcwd(), "", "", {}, None)
    with web.call(
        "GET", f"/files/{request.job}/checkpoints/{resume.attempt}/{resume.number}"
    ) as sent:
        if sent.length != resume.size:
            raise output_archive.BadArchive("it does not have its size")
        try:
            output_archive.unpack(cast(BinaryIO, sent), resume.digest, here, False, durably=False)
        except OSError as error:
            while error.errno == errno.EBADMSG and sent.read(output_archive.CHUNK):
                pass
            if error.errno == errno.EBADMSG and not sent.length:  # all of it has come
                raise output_archive.BadArchive("it cannot be unpacked") from None
            error.filename = error.filename or (error.errno == errno.ENOSPC and here.folder)
            raise
    for name in os.listdir():
        os.chmod(name, 0o644)


def _check_own_files(request: CheckpointRequest, manifest: Manifest) -> None:
    """Checks the files of such a checkpoint, which may come from a guest whose owner has root."""
    for one in manifest.kept:
        name = os.fsdecode(one.path)
        if one.kind in ("link", "gone") or not (
            is_inside(name) if request.sandbox else name in request.streams
        ):
            raise output_archive.BadArchive(f"{name} lies outside the job's folder")


def _enter_image_folder(request: CheckpointRequest) -> None:
    rights.make_private_folder(Path(request.checkpointing.folder))
    if not (inner := Path(request.checkpointing.folder, "image")).exists():
        inner.mkdir(mode=0o700)
        if request.account is not None:
            rights.give_away(inner, request.account, request.job)
    os.chdir(inner)
    _clear()


def _clear() -> None:
    for name in os.listdir():
        os.unlink(name)


def _become_user(request: CheckpointRequest) -> None:
    if request.account is not None:
        accounts.become(request.account, is_admitted=True, job=request.job)
        run_helper.die_with_parent()


def _reason_of(error: Exception | str) -> str:
    return str(error)[:1000].encode(errors="replace").decode().rstrip(".")


def _send(message: Struct) -> None:
    os.write(1, msgspec.json.encode(message))


def main(task: str) -> None:
    # The desktop's folder is not read by its path, which the job's private /tmp may hide.
    connection, home = Connection(Setup.read(Path()).token, timeout_s=10), os.stat(".")
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=CheckpointRequest)
    try:
        if task == "remove":
            remove(request)
        elif task == "restore" and request.checkpointing.resume:
            _send(restore(request, request.checkpointing.resume, connection))
        else:
            _send(take(request, connection))
    except (LullError, OSError, LookupError) as error:
        reason = _reason_of(error)
        _send(
            Failed(request.number, reason)
            if task == "take"
            else Restored(failure=Unrestorable(reason))
        )
    finally:
        with suppress(OSError):
            if not os.path.samestat(home, os.stat(".")):
                _clear()


if __name__ == "__main__":
    main(sys.argv[1])
