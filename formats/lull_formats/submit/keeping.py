"""Decides what of a description may be kept: no environment, and no URL's credentials."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from lull_formats.macros import Definition
from lull_formats.submit.credentials import credentials_in
from lull_formats.submit.items import Queue
from lull_formats.submit.job_macros import ENVIRONMENT, JobMacros
from lull_formats.submit.kept import Kept, Statement
from lull_formats.submit.rows import BUILT_IN
from lull_formats.table import Table

DATE = ("YEAR", "MONTH", "DAY")
_REFERENCE = re.compile(r"\$\(([\w.]+)\)|\$ENV\(\w+\)")
_ONLY_REFERENCES = re.compile(rf"(\w+)=('?)(?:{_REFERENCE.pattern})*\2")
_NEW_WORD = re.compile(r"(?:'[^']*'|[^'\s])+")
_SHORTEST_PART = 4  # of a password that is put together from macros


class _Queued(NamedTuple):
    macros: dict[str, str]
    queue: Queue
    first: int
    private: set[str]
    lost_environment: list[str]


class Keeper:
    """Gathers the queue statements of one cluster."""

    def __init__(self, macros: JobMacros, file: str, folder: str) -> None:
        self._macros, self._file, self._folder = macros, file, folder
        self._queued: list[_Queued] = []
        self._in_force: dict[str, str] = {}

    def add(
        self,
        written: Mapping[str, Definition],
        queue: Queue,
        first: int,
        for_ads: set[str],
        for_environment: set[str],
        own_variables: Collection[str],
    ) -> None:
        """Notes a statement, with the macros that were read for its ads and its environments."""
        private = (self._macros.read_for_environment - for_ads) | {*ENVIRONMENT}
        variables = {name.lower() for name in queue.variables}
        own = {key: one for key, one in written.items() if one.origin != BUILT_IN}
        public = (for_ads | for_environment) - private
        macros = {one.name: one.text for key, one in own.items() if key in public}
        lost = set(own_variables)
        if not (queue.is_data or variables.isdisjoint(ENVIRONMENT)):
            lost.clear()  # each item is a whole environment
        elif environment := next((own[name] for name in ENVIRONMENT if name in own), None):
            hidden = (private & own.keys()) - variables
            macros[environment.name], names = _without_values(environment.text, hidden)
            lost -= names
        changed = {
            name: text for name, text in macros.items() if self._in_force.get(name.lower()) != text
        }
        self._in_force |= {name.lower(): text for name, text in changed.items()}
        self._queued.append(_Queued(changed, queue, first, private, sorted(lost)))

    def kept(self, ads: Table, date: dict[str, str], inherited: Collection[str]) -> Kept:
        secrets = self._macros.credentials
        if secrets:  # what every member reads in the ads is no secret
            secrets = secrets.difference(*(credentials_in(text) for _, text in ads.samples()))
        lost = {
            name.lower(): name
            for queued in self._queued
            for name, text in queued.macros.items()
            if name.lower() in self._macros.read_for_credentials and _has_part_of(secrets, text)
        }
        in_urls = self._macros.read_for_credentials if secrets else set()
        statements = [_statement(one, lost, one.private | in_urls) for one in self._queued]
        variables = sorted(self._macros.environ.found), sorted(inherited)
        return Kept(self._file, self._folder, date, statements, sorted(lost.values()), *variables)


def _without_values(environment: str, hidden: set[str]) -> tuple[str, set[str]]:
    """Reduces `environment` to the variables that only pass on what is kept or read afresh."""
    is_new = environment.startswith('"')
    parts = _NEW_WORD.findall(environment.strip('"')) if is_new else environment.split(";")
    passed = {
        found[1]: found[0]
        for part in parts
        if (found := _ONLY_REFERENCES.fullmatch(part.strip()))
        and hidden.isdisjoint(name.lower() for name in _REFERENCE.findall(part))
    }
    text = f'"{" ".join(passed.values())}"' if is_new else ";".join(passed.values())
    return text if passed else "", set(passed)


def _has_part_of(secrets: set[str], text: str) -> bool:
    parts = {text, *credentials_in(_REFERENCE.sub("\0", text))}
    pieces = {piece for part in parts for piece in part.split("\0")}
    long = [piece for piece in pieces if len(piece) >= _SHORTEST_PART]
    return any(secret in text or any(piece in secret for piece in long) for secret in secrets)


def _statement(queued: _Queued, lost: Collection[str], private: set[str]) -> Statement:
    queue = queued.queue
    items = [(index, queue.fields(item)) for index, item in queue.items]

    def is_private(column: int, name: str) -> bool:
        texts = (str(fields[column]) for _, fields in items)
        return name.lower() in private or any(map(credentials_in, texts))

    return Statement(
        {name: text for name, text in queued.macros.items() if name.lower() not in lost},
        queue.steps,
        queue.variables,
        items,
        queued.first,
        queue.chosen,
        queue.is_data,
        [name for column, name in enumerate(queue.variables) if is_private(column, name)],
        queued.lost_environment,
    )
