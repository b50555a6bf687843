"""Sending a cluster's inputs to the server, if its jobs work by transfer."""

import os
import posixpath
import socket
import time
from collections.abc import Callable, Iterator
from functools import cache, partial

import msgspec
from msgspec.structs import replace

from lull.client.session import Session
from lull.submit import file_mode, slotless_jobs, uploads
from lull_events.host import this_machine
from lull_events.model import keys
from lull_events.model.records import ClusterRecord, MachineRecord
from lull_events.store.connection import Connection
from lull_formats import classad
from lull_formats.classad import Ad
from lull_formats.errors import InputError, LullError, excerpt
from lull_formats.paths import NOWHERE
from lull_formats.table import Column, Table
from lull_formats.transfer import plans, urls
from lull_formats.transfer.plans import Input

MOST_INPUTS = 5000  # of one job
_SLOW_TO_READ = 100 * 2**20
_MODE = "ShouldTransferFiles"
_BY_TRANSFER = "The jobs work by transfer, each in a folder of its own: {}."
_RESERVED = plans.SCRATCH_OWN | {plans.STDOUT, plans.STDERR}
_NEED_TRANSFER = {
    "TransferOutputRemaps": "transfer_output_remaps",
    "OutputDestination": "output_destination",
    "CheckpointDestination": "checkpoint_destination",
    "OutputDirectory": "output_directory",
}
_URL_ATTRIBUTES = ("In", *plans.INPUT_LISTS, *_NEED_TRANSFER)
_INPUT_ATTRIBUTES = (
    "Cmd",
    "Iwd",
    "In",
    *plans.INPUT_LISTS,
    "TransferExecutable",
    "TransferIn",
    "PreserveRelativePaths",
)


def staged(
    session: Session,
    ads: Table,
    warn: Callable[[str], None],
    report_mode: Callable[[str], None] = lambda text: None,
    host: str = "",
) -> Table:
    """Sends the inputs, if the jobs work by transfer, and returns the ads that say so.

    `report_mode` is told how the jobs reach their files, if Lull decided that. `host` is their
    submit machine, if that is not this one.
    """
    ads = ads.respelt((*_INPUT_ATTRIBUTES, *_URL_ATTRIBUTES, *slotless_jobs.ATTRIBUTES))
    ads = slotless_jobs.with_up_to_date_marked(ads)
    machines = cache(partial(session.read, machines_of))
    ads = slotless_jobs.with_submit_host(ads, host or socket.gethostname(), machines)
    if all(slotless_jobs.needs_no_files(ads, proc) for proc in range(ads.count)):
        return ads
    modes = {classad.string_in(text) for name, text in ads.samples() if name == _MODE}
    if modes == {"NO"}:
        return ads
    if "YES" in modes:
        return _stage(session, ads, "should_transfer_files is YES")
    if why := _why_not_in_place(ads):
        sent = _stage(session, ads, why)
        report_mode(_BY_TRANSFER.format(why))
        return sent
    if not session.token.authority:
        return ads  # a personal pool is on one machine
    cluster = ClusterRecord(1, session.token.principal.name, time.time_ns() // 10**6, ads)
    by_transfer, why = file_mode.decide(cluster, machines(), this_machine.name())
    if by_transfer:
        try:
            sent = _stage(session, ads, why)
        except LullError as error:
            domain = ads.cell("FileSystemDomain", 0)
            if all(one.ad.get("FileSystemDomain") != domain for one in machines()):
                raise
            warn(f"{error} The jobs run only on machines that share your files.")
            why = "their inputs could not be sent"
        else:
            report_mode(_BY_TRANSFER.format(why))
            return sent
    report_mode(f"The jobs work in place, in your own folder: {why}.")
    return ads


def _why_not_in_place(ads: Table) -> str:
    """What the jobs have that would do nothing in place. Empty if there is nothing."""
    for name, text in ads.samples():
        if name in _NEED_TRANSFER and classad.string_in(text).strip():
            return f"{_NEED_TRANSFER[name]} is set"
    return "an input is a URL" * bool(_schemes(ads))


def _schemes(ads: Table) -> list[str]:
    found: set[str] = set()
    for name, text in ads.samples():
        if name in _URL_ATTRIBUTES and "://" in text:
            job = classad.parse_attributes({name: text})
            found.update(map(urls.scheme_of, (*plans.input_urls(job), *plans.output_urls(job))))
    return sorted(found)


def _stage(session: Session, ads: Table, why: str) -> Table:
    paths: dict[str, str] = {}  # by digest
    describe = cache(partial(_describe_file, session, paths))
    varies = not {*ads.varying()}.isdisjoint((*_INPUT_ATTRIBUTES, _MODE, *slotless_jobs.ATTRIBUTES))
    manifests: Column = []
    largest_mb = 0
    for proc in range(ads.count if varies else 1):
        if ads.cell(_MODE, proc) == '"NO"' or slotless_jobs.needs_no_files(ads, proc):
            manifests.append(None)
            continue
        texts = {name: text for name in _INPUT_ATTRIBUTES if (text := ads.cell(name, proc))}
        inputs = _inputs(classad.parse_attributes(texts), describe)
        manifests.append(classad.quote(plans.manifest_of(inputs)))
        largest_mb = max(largest_mb, -(-sum(one.size for one in inputs) // 2**20))
    uploads.send(session, paths)
    added: dict[str, Column] = {
        plans.MANIFEST: manifests,
        # One figure for the cluster, so that matching need not tell its jobs apart.
        "TransferInputSizeMB": [str(largest_mb if one is not None else 0) for one in manifests],
        plans.STAGED: [one and "true" for one in manifests],
        plans.REASON: [one and classad.quote(why) for one in manifests],
        _MODE: ['"YES"' if one else '"NO"' for one in manifests],
    }
    common, columns = dict(ads.common), dict(ads.columns)
    if schemes := _schemes(ads):
        common[plans.SCHEMES] = classad.quote(",".join(schemes))
    for name, column in added.items():
        common.pop(name, None)
        columns[name] = column
        if len(set(column)) == 1:
            common[name] = columns.pop(name)[0] or ""
    return replace(ads, common=common, columns=columns)


def _inputs(job: Ad, describe: Callable[[str], tuple[str, int, bool]]) -> list[Input]:
    def named(attribute: str, switch: str) -> list[str]:
        path = classad.lookup(attribute, job)
        is_wanted = classad.lookup(switch, job) is not False and path != NOWHERE
        return [path] if is_wanted and isinstance(path, str) else []

    folder, keeps_paths = (
        str(classad.lookup("iwd", job)),
        classad.lookup("preserverelativepaths", job) is True,
    )
    program = named("cmd", "transferexecutable")
    wanted = [(path, os.path.basename(path)) for path in (*program, *named("in", "transferin"))]
    wanted += ((path, plans.arriving_name(path, keeps_paths)) for path in plans.inputs_named(job))
    found: dict[str, Input] = {}
    for written, top in wanted:
        if urls.scheme_of(written):
            continue
        if "$$(" in written:
            raise InputError(
                f"Lull cannot transfer {excerpt(written)}", "Name a file on this machine."
            )
        for path, name in _tree(os.path.join(folder, written), top):
            if name.partition("/")[0] in _RESERVED:
                cause = f"no input can arrive as {excerpt(name)}, which Lull itself makes"
                raise InputError(cause, "Rename it.")
            digest, size, executable = ("", 0, False) if os.path.isdir(path) else describe(path)
            if not plans.is_inside(name) or (name in found and found[name].digest != digest):
                advice = "Rename one, or set preserve_relative_paths = true."
                raise InputError(f"two inputs would both arrive as {excerpt(name)}", advice)
            executable = executable or written in program
            found.setdefault(name, Input(os.fsencode(name), digest, size, executable))
            if len(found) > MOST_INPUTS:
                raise InputError(
                    f"a job has over {MOST_INPUTS:,} input files", "Pack them into one."
                )
    _check_downloads(plans.input_urls(job), {name.partition("/")[0] for name in found})
    return list(found.values())


def _check_downloads(downloads: list[str], taken: set[str]) -> None:
    for name in map(urls.name_of, dict.fromkeys(downloads)):
        if name in taken or name in _RESERVED:
            cause = f"a URL would arrive as {excerpt(name)}, and that name is taken"
            raise InputError(cause, "Rename one of the two files.")
        taken.add(name)


def _tree(path: str, name: str) -> Iterator[tuple[str, str]]:
    if name:
        yield path, name
    if os.path.isdir(path) or not name:
        try:
            children = sorted(os.listdir(path))
        except OSError as error:
            raise _unreadable(path, error) from None
        for child in (os.path.join(path, child) for child in children if child != plans.DISPLACED):
            if os.path.isdir(child) and os.path.islink(child):
                raise InputError(
                    f"the input {child} is a link to a folder", "Name that folder itself."
                )
            yield from _tree(child, posixpath.join(name, os.path.basename(child)))


def _describe_file(session: Session, paths: dict[str, str], path: str) -> tuple[str, int, bool]:
    import hashlib  # which is slow to import

    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError(f"the input {path} is not a plain file", "Leave it out.")
        if (size := os.path.getsize(path)) >= _SLOW_TO_READ:
            uploads.check_quota(session, path, size)
        with open(path, "rb") as file:
            digest, size = hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
    except OSError as error:
        raise _unreadable(path, error) from None
    paths[digest] = path
    return digest, size, os.access(path, os.X_OK)


def _unreadable(path: str, error: OSError) -> InputError:
    return InputError(
        f"cannot read the input {path}: {error.strerror}",
        "Inputs are sent at submission, so they must be readable now.",
    )


def machines_of(connection: Connection) -> list[MachineRecord]:
    """Reads the machines without the queue, which may be long."""
    stored = connection.call("HGETALL", keys.MACHINES)[1::2]
    return [msgspec.json.decode(one, type=MachineRecord) for one in stored]
