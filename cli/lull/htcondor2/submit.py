"""`Submit`: a description of jobs, which is checked only when it is submitted."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, ClassVar, TypeVar

from .classad import ClassAd, ExprTree
from .enums import SubmitMethod
from .errors import HTCondorException
from .library import text
from .link import call, warn
from .unsupported import method, refuse

_Submit = TypeVar("_Submit", bound="Submit")
_NAME = re.compile(r"\+?\w[\w.]*", re.ASCII)
_VARIABLE = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)
_SEPARATOR = "\x1f"
_NOTHING = "$(_:)"  # a macro that expands to nothing

OWN_ITEMS: Any = object()  # the default of `itemdata`, for which None means no items


class Submit(MutableMapping[str, str]):
    _ad: ClassVar[type[ClassAd]] = ClassAd
    _call: Any = staticmethod(call)

    def __init__(
        self,
        input: str | Mapping[str, object] | None = None,
        queue: str | None = None,
        **commands: object,
    ) -> None:
        self._commands: dict[str, tuple[str, str]] = {}  # name and value, by `key_of`
        self._queue = ""  # what follows the word queue, with the lines of a list in brackets
        self._method: int = SubmitMethod.PythonBindings.value
        if isinstance(input, str):
            try:
                input, self._queue, warnings = call("descriptions.read", text(input, "input"))
            except HTCondorException as error:
                raise ValueError(str(error)) from None
            warn(warnings)
        if not (input is None or isinstance(input, Mapping)):
            raise TypeError("input must be a dictionary of strings, a string, or None")
        for name, value in (input or {}).items():
            name = re.sub(r"^\+", "MY.", text(name, "key").strip())
            self[name] = self._as_value(value).strip()
        self.update((name, self._as_value(value)) for name, value in commands.items())
        if queue is not None:
            self.setQArgs(queue)

    @staticmethod
    def _as_value(value: object) -> str:
        if isinstance(value, (ClassAd, ExprTree)):
            return repr(value)
        return str(value) if isinstance(value, (int, float, os.PathLike)) else text(value, "value")

    def __getitem__(self, name: str) -> str:
        if (found := self._commands.get(key_of(name))) is None:
            raise KeyError(name)
        return found[1]

    def __setitem__(self, name: str, value: str) -> None:
        if (key := key_of(name)) == "queue":
            raise ValueError("the queue statement is not a command. Pass it as queue=.")
        if not _NAME.fullmatch(key):
            raise ValueError(f"{name!r} is not a command's name: use letters, digits and _.")
        spelling, earlier = self._commands.get(key, (text(name, "key"), ""))
        itself = re.compile(rf"(?<!\$)\$\({re.escape(key)}(?::([^()]*))?\)", re.IGNORECASE)
        value = itself.sub(lambda found: earlier or found[1] or "", text(value, "value"))
        self._commands[key] = (spelling, value)

    def __delitem__(self, name: str) -> None:
        raise NotImplementedError("a command cannot be removed. Set it to the empty string.")

    def __iter__(self) -> Iterator[str]:
        return iter([name for name, _ in self._commands.values()])

    def __len__(self) -> int:
        return len(self._commands)

    def __str__(self) -> str:
        return f"{assignments(self)}{f'queue {self._queue}'.rstrip()}\n"

    def __repr__(self) -> str:
        return f"Submit({self})"

    def __copy__(self: _Submit) -> _Submit:
        copy = type(self)()
        vars(copy).update(vars(self), _commands=dict(self._commands))
        return copy

    def expand(self, attr: str) -> str:
        """The command's value with its macros expanded, as for job 1.0."""
        return str(self._call("descriptions.expanded", dict(self), self[attr]))

    def getQArgs(self) -> str:
        return self._queue.partition("\n")[0]

    def setQArgs(self, args: str) -> None:
        self._queue = _queue_arguments(args)

    def itemdata(self, qargs: str | None = None) -> Iterator[Any] | None:
        """A dict for each item of the queue statement, or None if it has no items."""
        queue = self._queue if qargs is None else _queue_arguments(qargs)
        rows = self._call("descriptions.items", dict(self), queue)
        return None if rows is None else iter(rows)

    def _statement(self, count: int, itemdata: Iterable[Any] | None = OWN_ITEMS) -> str:
        """The queue statement, with a count or items that replace the description's own."""
        if count < 0:
            raise ValueError("count must not be negative")
        if itemdata is OWN_ITEMS:
            if not count:
                return f"queue {self._queue}\n"
            itemdata = Submit.itemdata(self)
        return f"queue {int(count) or 1}{'' if itemdata is None else _listed(itemdata)}\n"

    def jobs(
        self,
        count: int = 0,
        itemdata: Iterable[Any] | None = None,
        clusterid: int = 1,
        procid: int = 0,
        qdate: int = 0,
        owner: str = "",
    ) -> Iterator[ClassAd]:
        """The ads that the jobs would have. Nothing is queued."""
        if procid:
            refuse("a first procid other than 0", "Leave it out.")
        statement = self._statement(count, OWN_ITEMS if itemdata is None else itemdata)
        ads = self._call("descriptions.ads", dict(self), statement, clusterid, qdate, owner)
        return map(self._ad.from_texts, ads)

    def procs(self, *arguments: Any, **keywords: Any) -> Iterator[ClassAd]:
        """As `jobs`, but an ad after the first has only what differs from that one."""
        first: dict[str, str] = {}
        for ad in self.jobs(*arguments, **keywords):
            texts = ad.texts()
            yield ad.from_texts(
                {name: one for name, one in texts.items() if first.get(name) != one}
            )
            first = first or texts

    def getSubmitMethod(self) -> int:
        return self._method

    def setSubmitMethod(self, method_value: int = -1, allow_reserved_values: bool = False) -> None:
        if 0 <= method_value < SubmitMethod.UserSet and not allow_reserved_values:
            raise ValueError("a method below 100 needs allow_reserved_values=True")
        self._method = int(method_value)

    def issue_credentials(self) -> None:
        """Does nothing. A description that asks for OAuth tokens is refused when submitted."""

    @classmethod
    def from_dag(
        cls: type[_Submit], filename: str, options: Mapping[str, object] | None = None
    ) -> _Submit:
        """A workflow. The options are the flags of condor_submit_dag."""
        given = {text(name, "an option"): str(value) for name, value in (options or {}).items()}
        return cls(cls._call("workflows.commands", os.fspath(filename), given))

    from_dag_options = staticmethod(method("from_dag_options", "See condor_submit_dag -help."))


def assignments(commands: Mapping[str, str]) -> str:
    """The commands as lines of a submit file. No value can become a further command."""
    lines = []
    for name, value in commands.items():
        if "\n" in value or "\r" in value:
            end = "end"
            while f"@{end}" in value:
                end += "_"
            lines.append(f"{name} @={end}\n{value}\n@{end}\n")
        else:
            is_continued = value.rstrip().endswith("\\")
            lines.append(f"{name} = {value}{_NOTHING * is_continued}\n")
    return "".join(lines)


def key_of(name: str) -> str:
    return re.sub(r"^\+", "my.", text(name, "key").lower())


def _queue_arguments(written: str) -> str:
    return re.sub(r"(?i)^\s*queue(\s+|$)", "", text(written, "queue")).strip()


def _listed(itemdata: Iterable[Any]) -> str:
    """The rest of a queue statement that has these items. The first one names the variables."""
    items = list(itemdata)
    if not items:
        raise ValueError("itemdata is empty, so there are no jobs to submit")
    if all(isinstance(item, str) for item in items):
        items = [{"Item": item} for item in items]
    if not all(isinstance(item, Mapping) for item in items):
        raise TypeError("itemdata must be a list of strings or dictionaries")
    names = [text(name, "an item's key") for name in items[0]]
    if not (names and all(map(_VARIABLE.fullmatch, names))):
        raise ValueError(f"the items' keys must be names of macros, and are {names}")
    rows = (_row([Submit._as_value(item.get(name, "")) for name in names]) for item in items)
    return f" {','.join(names)} from (\n{''.join(rows)})"


def _row(values: list[str]) -> str:
    if any(re.search("[\n\r\x1f]", value) for value in values):
        raise ValueError("itemdata must not contain newlines or the character \\x1f")
    row = _SEPARATOR.join(value.strip() for value in values)
    # A list would drop an empty field at either end, and take these for comments or for its end.
    before, after = row[:1] in ("", _SEPARATOR, "#", ")"), row.endswith((_SEPARATOR, "\\"))
    return f"{_NOTHING * before}{row}{_NOTHING * after}\n"
