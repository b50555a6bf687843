"""The submit commands as they stand for one job, and how a rule reads them.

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

from lull_formats import classad
from lull_formats.errors import InputError, Origin, excerpt
from lull_formats.macros import Definition, Macros
from lull_formats.transfer import plans, urls
from lull_formats.transfer.urls import NotHonoured as NotHonoured

_Value = TypeVar("_Value")

_COMMENT = re.compile(r"""((?>(?:[^"#]++|"[^"]*+")+))(?<=\s)#.*""", re.DOTALL)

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

_PATHS = frozenset(
    {"executable", "initialdir", "input", "output", "error", "log", "output_directory"}
)
FILE_COMMANDS = _PATHS | {f"transfer_{kind}_files" for kind in ("input", "output", "checkpoint")}
_WITH_URLS = ("input", "transfer_input_files")
_URL_LISTS = map(str.lower, plans.INPUT_LISTS)
URL_ATTRIBUTES = frozenset(
    {*_URL_LISTS, "in", "transferoutputremaps", "outputdestination", "checkpointdestination"}
)
FILE_ATTRIBUTES = URL_ATTRIBUTES | {
    *("cmd", "iwd", "out", "err", "userlog"),
    *("transferoutput", "transfercheckpoint", "outputdirectory"),
}
_URL = re.compile(r"""(?<![\w+./-])[A-Za-z][\w+.-]{1,30}://[^\s,;"]*""")
_FREE_TEXT = _PATHS | {"batch_name", "description"}
_OPTIONAL = ("request_cpus", "request_memory", "request_disk", "request_gpus")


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
        """The submitter's shell, with the option that makes it run one command."""
        return ["cmd.exe", "/d", "/c"] if self.is_windows else ["/bin/sh", "-c"]


@lru_cache(maxsize=1024)
def spellings(command: str) -> tuple[str, ...]:
    return command, command.replace("_", ""), *_OTHER_SPELLINGS.get(command, ())


class Commands:
    """Converts the commands' values, and gathers the warnings about them."""

    def __init__(self, macros: Macros, submitter: Submitter, file: str) -> None:
        self.macros = macros
        self.submitter = submitter
        self.file = file
        self.warnings: dict[tuple[str, str], str] = {}  # the first for each command and topic
        self.requests: list[str] = []  # the commands that ask for a site's own resources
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
                raise InputError(
                    "the value is not text in UTF-8", "Rename the file, or retype the value."
                )
            if command in FILE_COMMANDS and "://" in text:
                (_refuse_plugins if command in _WITH_URLS else refuse_url)(text)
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
        """Converts a value. A # starts a comment only if the value is invalid with it."""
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

    def error(self, command: str, cause: str, suggestion: str) -> InputError:
        found = self.definition(command)
        origin, name = (found.origin, found.name) if found else (Origin(self.file), command)
        return InputError(f"{name}: {cause}", suggestion, origin)

    def warn_unhonoured(self, command: str, instead: str) -> None:
        self.warn(command, f"{command} is recorded, but Lull does not honour it: {instead}.")


def _refuse_plugins(text: str) -> None:
    for url in (name.strip('" ') for name in text.split(",")):
        if urls.scheme_of(url) not in ("", *urls.SCHEMES):
            urls.check(url, names_a_file=True)


def refuse_url(text: str) -> None:
    if "://" in text and (url := _URL.search(text)):
        advice = "Name a file. URLs go in transfer_input_files and transfer_output_remaps."
        cause = f"Lull cannot take the URL {excerpt(urls.shown(url[0]), 200)} here"
        raise NotHonoured(cause, advice)


def check_urls(attribute: str, text: str) -> None:
    """Checks the URLs in one of the FILE_ATTRIBUTES, given as ClassAd text."""
    name = attribute.lower()
    if "://" not in text or name not in URL_ATTRIBUTES or not classad.string_in(text):
        return refuse_url(text)
    job = {name: classad.parse(text)}
    inputs = plans.input_urls(job)
    for url in (*inputs, *plans.output_urls(job)):
        urls.check(url, names_a_file=bool(inputs))
        if urls.shown(url) != url:
            cause = "Lull cannot keep a URL's password or query secret in an attribute"
            raise NotHonoured(cause, "Submit the job with the URL in a submit command.")
    return None


def is_unicode(text: str) -> bool:
    """False for a name or a variable whose bytes Python could not decode."""
    return text.isascii() or not any("\ud800" <= char <= "\udfff" for char in text)


Rule = Callable[[Commands], dict[str, str]]


def plain(command: str, attribute: str, convert: Callable[[str], str], default: str = "") -> Rule:
    def rule(job: Commands) -> dict[str, str]:
        text = job.get(command, convert, default)
        return {attribute: text} if text else {}

    return rule
