"""What was submitted on this machine, which is all that may be written or run here unasked.

Whoever can act as the user in the pool can submit a job that names this machine, or edit one. So
each submission leaves a record here, under a cluster number that is reserved before it is sent.
"""

import hashlib
import os
import time
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from lull.client.agent_folder import AgentFolder
from lull_events.host.files import write_private
from lull_events.model import agents, ids, requests, workflows
from lull_events.model.job_files import Paths
from lull_events.model.workflows import Chore
from lull_formats import classad
from lull_formats.errors import InputError
from lull_formats.table import Table
from lull_formats.transfer.plans import Destination

_OF_A_WORKFLOW = ("Iwd", "Out", "FileSystemDomain", "DAGForce", workflows.FILE)
_PLACES = frozenset(
    {"err", "outputdirectory", "preserverelativepaths", "transferoutput", "transferoutputremaps"}
    | {"transferout", "transfererr", *map(str.lower, _OF_A_WORKFLOW)}
)
_KEPT_S = agents.KEPT_DAYS * 86_400  # so that the pages of ended jobs can still show their files


class _Edit(Struct, frozen=True):
    procs: frozenset[int | None]  # None is the whole cluster
    attributes: dict[str, str]


class Record(Struct, frozen=True, omit_defaults=True):
    ads: Table
    umask: int
    digests: frozenset[str] = frozenset()  # of a workflow's parts, which may hold secrets
    edits: list[_Edit] = []  # that were asked for here. The pool may have refused some
    description_digest: str = ""

    def _versions(self, proc: int) -> list[dict[str, str]]:
        """The job's ad as it was submitted, and after each edit, with names in lower case."""
        rows = [{name.lower(): text for name, text in self.ads.row(proc).items()}]
        for edit in self.edits:
            if None in edit.procs or proc in edit.procs:
                rows.append(rows[-1] | edit.attributes)
        return rows

    def has_log(self, proc: int, path: str) -> bool:
        return proc < self.ads.count and classad.string_in(self.ads.cell("UserLog", proc)) == path

    def has_destination(self, proc: int, to: Destination) -> bool:
        return self._was_chosen(proc, to, lambda row: Destination.of(classad.LazyAd(row)))

    def has_paths(self, proc: int, paths: Paths) -> bool:
        return self._was_chosen(proc, paths, Paths.of)

    def _was_chosen(
        self, proc: int, given: Struct, read: Callable[[dict[str, str]], Struct]
    ) -> bool:
        """Whether each part of what is given was chosen here."""
        chosen = []
        for row in self._versions(proc) if proc < self.ads.count else ():
            with suppress(InputError):
                chosen.append(astuple(read(row)))
        return all(any(one[i] == part for one in chosen) for i, part in enumerate(astuple(given)))

    def as_submitted(self, chore: Chore) -> Chore | None:
        """The chore with the paths that were chosen here. None if it is not this workflow's."""
        row = self._versions(0)[-1]
        ad = {name: text for name, text in chore.ad.items() if name not in _OF_A_WORKFLOW}
        ad |= {name: row[name.lower()] for name in _OF_A_WORKFLOW if name.lower() in row}
        if chore.kind in ("rescue", "retire"):
            return replace(chore, ad=ad, environment={}) if self.digests else None
        parts: list[object] = [chore.environment, (chore.macros.get("JOB"), chore.recipe)]
        parts += [] if chore.description is None else [chore.description]
        return replace(chore, ad=ad) if self.digests.issuperset(map(digest_of, parts)) else None


def digest_of(part: object) -> str:
    return hashlib.sha256(msgspec.json.encode(part, order="sorted")).hexdigest()[:32]


def _digests(request: requests.Submit) -> frozenset[str]:
    if not (plan := request.plan):
        return frozenset()
    environment = request.environments.row(0) if request.environments else {}
    nodes = zip(plan.graph.names, plan.recipes, strict=True)
    return frozenset(map(digest_of, (environment, *nodes, *plan.descriptions.values())))


class Submitted:
    def __init__(self, agent: AgentFolder) -> None:
        self._agent, self._folder = agent, agent.path / "submitted"

    def add(self, cluster: int, request: requests.Submit, umask: int | None = None) -> None:
        """Records a request before it is sent. The default umask is this process's."""
        with self._agent.changing():
            if umask is None:
                os.umask(umask := os.umask(0o077))
            ads, description = request.ads.respelt(["UserLog"]), digest_of(request.description)
            record = Record(ads, umask, _digests(request), description_digest=description)
            write_private(self._folder / str(cluster), msgspec.json.encode(record))

    def add_edit(self, targets: Iterable[str], attributes: dict[str, str]) -> None:
        """Records an edit before it is sent, if it changes where files go."""
        places = {n.lower(): text for n, text in attributes.items() if n.lower() in _PLACES}
        procs: dict[int, set[int | None]] = {}
        for cluster, proc in map(ids.split_target, targets if places else ()):
            procs.setdefault(cluster, set()).add(proc)
        for cluster in filter(self.has, procs):
            with self._agent.changing():
                if record := self.get(cluster):
                    edits = [*record.edits, _Edit(frozenset(procs[cluster]), places)]
                    content = msgspec.json.encode(replace(record, edits=edits))
                    write_private(self._folder / str(cluster), content)

    def forget(self, cluster: int) -> None:
        with suppress(OSError):
            (self._folder / str(cluster)).unlink()

    def has(self, cluster: int) -> bool:
        return (self._folder / str(cluster)).exists()

    def get(self, cluster: int) -> Record | None:
        """None for a cluster from elsewhere. Raises OSError if that cannot be told now."""
        try:
            found = (file := self._folder / str(cluster)).stat()
            return _read(file, (found.st_mtime_ns, found.st_size))
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def allowing(self, job: str, to: Destination) -> Record | None:
        """The job's record, if its files may be written there."""
        cluster, proc = ids.split_id(job)
        record = self.get(cluster)
        return record if record and record.has_destination(proc, to) else None

    def prune(self, queued: Container[int]) -> None:
        """Deletes the other clusters' old records. No event of theirs may wait for its log."""
        with suppress(OSError):
            for file in self._folder.iterdir():
                is_queued = file.name.isdecimal() and int(file.name) in queued
                if not is_queued and file.stat().st_mtime < time.time() - _KEPT_S:
                    file.unlink()


@lru_cache(maxsize=16)
def _read(file: Path, version: object) -> Record:
    return msgspec.json.decode(file.read_bytes(), type=Record)
