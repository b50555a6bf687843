"""condor_chirp, which a job runs to read and set its own attributes, or to write to its log"""

import os
import socket
import sys
from contextlib import suppress
from io import BufferedRWPair

import msgspec

from lull.client.console import finish
from lull_events.host.identity import peer_of
from lull_formats import chirp
from lull_formats.errors import LullError, did_you_mean, excerpt
from lull_workers.base.chirp_messages import ADDRESS_VARIABLE, Chirp, ChirpReply, LogLine
from lull_workers.system import addresses, local_socket

_FAILED, _NOT_DELAYABLE = 255, 1  # HTCondor's
_GREETING_S = 30
COMMANDS = {
    "get_job_attr": ("NAME",),
    "get_job_attr_delayed": ("NAME",),
    "set_job_attr": ("NAME", "VALUE"),
    "set_job_attr_delayed": ("NAME", "VALUE"),
    "ulog": ("TEXT",),
}
_FOR_FILES = """
    access chmod chown fetch getdir lchown link lstat put read readlink remove rmdir stat statfs
    truncate utime whoami whoareyou write
"""
_USAGE = "\n".join(["Usage:", *(f"condor_chirp {c} {' '.join(w)}" for c, w in COMMANDS.items())])


def main() -> None:
    def run() -> int:
        try:
            return _chirp(*sys.argv[1:])
        except (LullError, OSError) as error:
            print(f"condor_chirp: {error}", file=sys.stderr)
            return _NOT_DELAYABLE if isinstance(error, chirp.NotDelayable) else _FAILED

    finish(run, prefix="condor_chirp: ")


def _chirp(command: str = "", *words: str) -> int:
    if command in ("-h", "-help", "--help"):
        print(_USAGE)
        return 0
    _check_usage(command, words)
    asked = _question(command, *words)
    with _call_worker() as worker:
        worker.write(msgspec.json.encode(asked) + b"\n")
        worker.flush()
        try:
            reply = _reply(worker)
        except ValueError:
            raise LullError("the desktop's worker has stopped. Try again.") from None
    if command.startswith("get_"):
        print(reply.value or "UNDEFINED")
    return 0


def _question(command: str, first: str, value: str | None = None) -> Chirp | LogLine:
    if command == "ulog":
        chirp.check_text(first)
        return LogLine(first)
    asked = Chirp(first, value, is_delayed=command.endswith("_delayed"))
    chirp.check(asked.name, asked.value, asked.is_delayed)
    return asked


def _check_usage(command: str, words: tuple[str, ...]) -> None:
    if command in _FOR_FILES.split():
        advice = "Use transfer_input_files and transfer_output_files, or 'lull shell'."
        raise LullError(f"Lull has no '{command}': a job reaches no files through chirp. {advice}")
    if command not in COMMANDS:
        cause = f"there is no command {excerpt(command)}." if command else "name a command."
        raise LullError(f"{cause} {did_you_mean(command, COMMANDS)}\n{_USAGE}")
    if len(words) != len(wanted := COMMANDS[command]):
        raise LullError(f"{command} takes {' and '.join(wanted)}. Quote a value that has spaces.")


def _call_worker() -> BufferedRWPair:
    """On Linux it asks each worker, since a job that has moved keeps its first environment."""
    given = "" if sys.platform == "linux" else os.environ.get(ADDRESS_VARIABLE)
    for address in [given] if given else addresses.on_this_machine("chirp"):
        with suppress(OSError, ValueError), local_socket.connect(address, _GREETING_S) as link:
            if _is_trusted(link) and not _reply(worker := link.makefile("rwb")).is_stranger:
                link.settimeout(None)  # the job may be frozen for hours
                return worker
    raise LullError("no worker on this machine knows this process. Run it inside a job.")


def _is_trusted(link: socket.socket) -> bool:
    """Only on Linux could anybody else have taken the address."""
    return sys.platform != "linux" or peer_of(link)[1] in (0, os.geteuid())


def _reply(worker: BufferedRWPair) -> ChirpReply:
    reply = msgspec.json.decode(worker.readline(), type=ChirpReply)
    if reply.refusal:
        raise LullError(reply.refusal)
    return reply
