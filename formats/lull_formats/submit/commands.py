"""What each submit command means for the job's ad.

A rule reads a few commands and gives a few attributes. Rules are small so that, for a long
queue, only those that read a job's own variables have to run again for each job.
"""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from lull_formats import classad, words
from lull_formats.classad import quote
from lull_formats.errors import InputError, Origin, excerpt
from lull_formats.macros import Definition, Macros
from lull_formats.mail import Notification
from lull_formats.paths import NOWHERE, are_alike, is_on_windows, resolved
from lull_formats.submit import values

_Value = TypeVar("_Value")

_COMMENT = re.compile(r"""((?:[^"#]|"[^"]*+")++)(?<=\s)#.*""", re.DOTALL)
_BINARY_UNIT = re.compile(r"[\d.]+\s*[KMGT]iB", re.IGNORECASE)

HOLD_REASON, HOLD_CODE = "submitted on hold at user's request", 15
COMMENT_WARNING = "what follows # is taken as a comment. HTCondor needs it on a line of its own."

_OTHER_SPELLINGS = {
    "arguments": ("args", "arguments2"),
    "environment": ("env",),
    "executable": ("cmd",),
    "input": ("stdin",),
    "output": ("stdout",),
    "error": ("stderr",),
    "log": ("userlog",),
    "initialdir": ("initial_dir", "iwd"),
    "priority": ("prio",),
    "rank": ("preferences",),
    "batch_name": ("jobbatchname",),
}

_PATHS = frozenset({"executable", "initialdir", "input", "output", "error", "log"})
_FREE_TEXT = _PATHS | {"batch_name", "description"}
_OPTIONAL = ("request_cpus", "request_memory", "request_disk", "request_gpus")
_NAMES_OF_THE_SYSTEM = frozenset(
    f"opsys{part}" for part in ("", "andver", "longname", "shortname", "name", "legacy")
)


def _no_pinning(flags: str) -> None:
    raise InputError("pinning cannot be checked here", "Submit with Lull's own commands.")


class Submitter(NamedTuple):
    """Where, and on what kind of machine, the file is submitted."""

    folder: Path
    environ: Mapping[str, str]
    arch: str
    opsys: str
    filesystem: str
    now_s: int = 0
    check_pinning: Callable[[str], None] = _no_pinning  # raises InputError for bad srun flags

    @property
    def is_windows(self) -> bool:
        return self.opsys == "WINDOWS"

    @property
    def shell(self) -> list[str]:
        """With the option that makes it run one command."""
        return ["cmd.exe", "/d", "/c"] if self.is_windows else ["/bin/sh", "-c"]


@lru_cache(maxsize=1024)
def spellings(command: str) -> tuple[str, ...]:
    return command, command.replace("_", ""), *_OTHER_SPELLINGS.get(command, ())


class Commands:
    """The submit commands as they stand for one job."""

    def __init__(self, macros: Macros, submitter: Submitter, file: str) -> None:
        self.macros = macros
        self.submitter = submitter
        self.file = file
        self.warnings: dict[tuple[str, str], str] = {}  # the first for each command and topic
        self.unset: set[str] = set()  # found to have no definition at this queue statement

    def definition(self, command: str) -> Definition | None:
        for spelling in spellings(command):
            if found := self.macros.definition(spelling):
                return found
        return None

    def get(self, command: str, convert: Callable[[str], _Value], default: _Value) -> _Value:
        if command in self.unset or not (found := self.definition(command)):
            self.unset.add(command)
            return default
        text = self.macros.value(found.name).strip()
        if not text or (command in _OPTIONAL and text.lower() == "undefined"):
            return default
        try:
            if "\0" in text or not is_unicode(text):
                raise InputError("the value is not text in UTF-8", "Rename what it names.")
            if text[0] == "~" and command in _PATHS:
                text = self._from_home(command, text)
            return self._converted(command, text, convert)
        except InputError as error:
            raise error.at(found.origin, found.name) from None

    def _from_home(self, command: str, text: str) -> str:
        first, slash, rest = text.partition("/")
        home = (first == "~" and self.submitter.environ.get("HOME")) or os.path.expanduser(first)
        if home != first:
            self.warn(command, f"{first} is taken as {home}. HTCondor needs it written out.", "~")
        return home + slash + rest

    def _converted(self, command: str, text: str, convert: Callable[[str], _Value]) -> _Value:
        """A # starts a comment only in a value that makes no sense with it."""
        try:
            value = convert(text)
        except InputError:
            if commented := _COMMENT.fullmatch(text):
                with suppress(InputError):
                    value = convert(commented[1].rstrip())
                    self.warn(command, COMMENT_WARNING, topic="comment")
                    return value
            raise
        if "#" in text and command in _FREE_TEXT and _COMMENT.fullmatch(text):
            kept = f"the # and what follows it are part of {command}, as in HTCondor."
            self.warn(command, f"{kept} A comment needs a line of its own.", topic="comment")
        return value

    def warn(self, command: str, message: str, topic: str = "") -> None:
        found = self.definition(command)
        place = found.origin if found else self.file
        self.warnings.setdefault((command, topic), f"{place}: {message}")

    def warn_unhonoured(self, command: str, instead: str) -> None:
        self.warn(command, f"{command} is recorded, but Lull does not honour it: {instead}.")


def is_unicode(text: str) -> bool:
    """False for a name or a variable whose bytes Python could not decode."""
    return text.isascii() or not any("\ud800" <= char <= "\udfff" for char in text)


Rule = Callable[[Commands], dict[str, str]]


def plain(command: str, attribute: str, convert: Callable[[str], str], default: str = "") -> Rule:
    def rule(job: Commands) -> dict[str, str]:
        text = job.get(command, convert, default)
        return {attribute: text} if text else {}

    return rule


def _folder(job: Commands) -> str:
    def existing(text: str) -> str:
        path = os.path.join(job.submitter.folder, text)
        if not os.path.isdir(path):
            raise InputError(f"No such directory: {path}", "Create it, or correct the path.")
        return path

    return job.get("initialdir", existing, str(job.submitter.folder))


def _executable(job: Commands) -> dict[str, str]:
    def checked(text: str) -> str:
        if not job.get("transfer_executable", values.yes_or_no, True):
            # It is named as the desktop sees it, from the job's own folder.
            is_known = text.lower() == "cmd.exe" or (
                is_on_windows(text) and not job.submitter.is_windows
            )
            if not (is_known or os.path.isfile(os.path.join(_folder(job), text))):
                job.warn("executable", f"{text} is not here. A desktop without it holds the job.")
            return text
        path = os.path.join(job.submitter.folder, text)
        if not os.path.isfile(path):
            raise _missing_executable(text, path, job.submitter.environ.get("PATH", ""))
        if job.submitter.is_windows or path.lower().endswith((".exe", ".bat", ".cmd")):
            return path
        if _is_script_with_crlf(path):
            cause = f"{text} is a script with CRLF (DOS/Windows) line endings, and cannot start"
            raise InputError(cause, f"Run dos2unix {text}.")
        if not os.access(path, os.X_OK):
            job.warn("executable", f"{text} is not executable, and will be held. Run chmod +x.")
        return path

    if job.get("shell", str, ""):
        stays = {"TransferExecutable": "false"} if job.submitter.is_windows else {}
        return {"Cmd": quote(job.submitter.shell[0])} | stays
    if not (path := job.get("executable", checked, "")):
        cause = "No 'executable' parameter was provided"
        raise InputError(cause, "Add a line 'executable = PROGRAM'.", Origin(job.file))
    return {"Cmd": quote(path)}


def _missing_executable(text: str, path: str, search_path: str) -> InputError:
    from shutil import which

    reason = "Is a directory" if os.path.isdir(path) else "No such file or directory"
    installed = which(text, path=search_path)
    advice = f"PATH is not searched: write {installed}." if installed else f"It would be {path}."
    return InputError(f"Can't access executable file {text}: {reason}", advice)


def _is_script_with_crlf(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            first_line = file.readline(1024)
    except OSError:
        return False  # a program need not be readable to run
    return first_line.startswith(b"#!") and first_line.endswith(b"\r\n")


def _streams(job: Commands) -> dict[str, str]:
    def stream(text: str) -> str:
        return NOWHERE if job.submitter.is_windows and text.upper() == "NUL" else text

    folder = _folder(job)
    stdin, log = (job.get(command, stream, "") for command in ("input", "log"))
    kept = [resolved(folder, name) for name in (stdin, log) if name]

    def harmless(text: str) -> str:
        if (text := stream(text)) != NOWHERE and any(
            are_alike(resolved(folder, text), one) for one in kept
        ):
            cause = f"{excerpt(text)} is also the job's input or log, which would be overwritten"
            raise InputError(cause, "Give it another name.")
        return text

    if (
        stdin not in ("", NOWHERE)
        and "$$(" not in stdin
        and not os.path.exists(os.path.join(folder, stdin))
    ):
        job.warn("input", f"{stdin} does not exist. The job is held unless it does by then.")
    ad = {
        "Iwd": quote(folder),
        "In": quote(stdin or NOWHERE),
        "Out": quote(job.get("output", harmless, NOWHERE)),
        "Err": quote(job.get("error", harmless, NOWHERE)),
    }
    return ad | {"UserLog": quote(os.path.join(folder, log))} if log else ad


def _arguments(job: Commands) -> dict[str, str]:
    if script := job.get("shell", str, ""):
        return {"Arguments": quote(words.join_new([*job.submitter.shell[1:], script]))}
    return job.get("arguments", values.arguments, {"Arguments": '""'})


def _requirements(job: Commands) -> dict[str, str]:
    """The user's own, and then that the machine can run this machine's programs on its files."""
    own = job.get("requirements", values.expression, "")
    mentioned = classad.names_in(classad.parse(own or "true"))
    clauses = [f"({own})"] if own else []
    if "arch" not in mentioned:
        clauses.append(f"(TARGET.Arch == {quote(job.submitter.arch)})")
    if mentioned.isdisjoint(_NAMES_OF_THE_SYSTEM):
        clauses.append(f"(TARGET.OpSys == {quote(job.submitter.opsys)})")
    clauses += [
        "(TARGET.Disk >= RequestDisk)",
        "(TARGET.Memory >= RequestMemory)",
        "((TARGET.FileSystemDomain == MY.FileSystemDomain) || (TARGET.HasFileTransfer))",
    ]
    return {
        "Requirements": " && ".join(clauses),
        "FileSystemDomain": quote(job.submitter.filesystem),
    }


def _streaming(job: Commands) -> dict[str, str]:
    commands = {"StreamOut": "stream_output", "StreamErr": "stream_error"}
    return {name: "true" for name, key in commands.items() if job.get(key, values.yes_or_no, False)}


def _hold(job: Commands) -> dict[str, str]:
    if not job.get("hold", values.yes_or_no, False):
        return {"JobStatus": "1"}
    return {"JobStatus": "5", "HoldReason": quote(HOLD_REASON), "HoldReasonCode": str(HOLD_CODE)}


def _size(command: str, attribute: str, example: str, unit: str, default: str) -> Rule:
    amount = values.amount(example, unit)

    def rule(job: Commands) -> dict[str, str]:
        def convert(text: str) -> str:
            if _BINARY_UNIT.fullmatch(text):
                job.warn(command, f"{text} is taken as {text[:-2]}B, which is HTCondor's spelling.")
            return amount(text)

        return {attribute: job.get(command, convert, default)}

    return rule


def _transfer(job: Commands) -> dict[str, str]:
    def consistent(text: str) -> str:
        wanted = _TRANSFER(text)
        for command in ("transfer_input_files", "transfer_output_files"):
            if wanted == '"NO"' and job.get(command, str, "").strip('"'):
                cause = f"it is off, but {command} names files to transfer"
                raise InputError(cause, "Remove one of the two lines.")
        return wanted

    wanted = job.get("should_transfer_files", consistent, '"IF_NEEDED"')
    if job.get("when_to_transfer_output", _WHEN, "") == '"ON_EXIT_OR_EVICT"':
        wanted = wanted if job.definition("should_transfer_files") else '"YES"'
    return {"ShouldTransferFiles": wanted}


def _delimiter(job: Commands) -> dict[str, str]:
    """HTCondor notes it for the short spelling of `environment` alone."""
    return {"EnvDelim": '";"'} if job.macros.definition("env") else {}


def _universe(job: Commands) -> dict[str, str]:
    def known(text: str) -> str:
        if text.lower() in ("local", "scheduler", "docker", "container", "parallel", "java", "vm"):
            raise InputError(f"Lull has no {text} universe", "Use universe = vanilla.")
        return values.one_of({"vanilla": "5", "standard": "5", "5": "5"})(text)

    return {"JobUniverse": job.get("universe", known, "5")}


def _notification(job: Commands) -> dict[str, str]:
    codes = {choice.name.lower(): str(choice.value) for choice in Notification}
    return {"JobNotification": job.get("notification", values.one_of(codes), "0")}


def custom_rule(definition: Definition) -> Rule | None:
    """For `+Name = expression` and `MY.Name = expression`."""
    for prefix in ("+", "my."):
        if definition.name.lower().startswith(prefix):
            name = definition.name[len(prefix) :]
            if not (name.isascii() and name.isidentifier()):
                advice = "Start it with a letter, and use only letters, digits and underscores."
                cause = f"{excerpt(name)} cannot be an attribute's name"
                raise InputError(cause, advice, definition.origin)
            return plain(definition.name.lower(), name, values.expression, "undefined")
    return None


def environment(job: Commands) -> dict[str, str]:
    nothing: dict[str, str] = {}
    environ = job.submitter.environ
    inherited = job.get("getenv", lambda text: values.inherited(text, environ), nothing)
    for name in [name for name, value in inherited.items() if not is_unicode(name + value)]:
        job.warn("getenv", f"{excerpt(name)} is not valid UTF-8, and is left out.")
        del inherited[name]
    own = job.get("environment", values.environment, nothing)
    if job.submitter.is_windows:  # where names have no case, and PATH is full of semicolons
        replaced = {name.upper() for name in own}
        return {n: v for n, v in inherited.items() if n.upper() not in replaced} | own
    # As in HTCondor, which loses them without a word.
    if own and (lost := [n for n, v in inherited.items() if n not in own and set(v) & set(";\n")]):
        job.warn(
            "getenv",
            f"beside 'environment', getenv leaves out values with a semicolon or a line break: "
            f"{excerpt(', '.join(lost))}. If the job needs one, set it in 'environment'.",
            topic="semicolon",
        )
        inherited = {name: value for name, value in inherited.items() if name not in lost}
    return inherited | own


DEFAULT_DISK = "MAX({ 1024,(TransferInputSizeMB + 1) * 1.25 }) * 1024"
_TRANSFER = values.one_of(
    {"yes": '"YES"', "no": '"NO"', "if_needed": '"IF_NEEDED"', "true": '"YES"', "false": '"NO"'}
)
_WHEN = values.one_of({w.lower(): quote(w) for w in ("ON_EXIT", "ON_EXIT_OR_EVICT", "ON_SUCCESS")})

RULES: tuple[Rule, ...] = (
    _universe,
    _executable,
    _arguments,
    _streams,
    _requirements,
    _streaming,
    _hold,
    _notification,
    plain("rank", "Rank", values.expression, "0.0"),
    plain("request_cpus", "RequestCpus", values.amount("4", least=1), "1"),
    _size("request_memory", "RequestMemory", "2GB", "M", "128"),
    _size("request_disk", "RequestDisk", "10GB", "K", DEFAULT_DISK),
    plain("kill_sig", "KillSig", values.signal_name),
    plain("job_max_vacate_time", "JobMaxVacateTime", values.amount("30")),
    plain("priority", "JobPrio", values.whole_number, "0"),
    plain("batch_name", "JobBatchName", values.label),
    plain("description", "JobDescription", values.label),
    _transfer,
    _delimiter,
    plain("when_to_transfer_output", "WhenToTransferOutput", _WHEN, '"ON_EXIT"'),
)
