"""What an executor with a name finds from earlier runs: results, and jobs that are still queued."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from lull.client.selection import Selection
from lull.client.session import Session
from lull.executor import local_modules, pickles, runner
from lull.executor.batches import Batch, Call, job_file
from lull.executor.fingerprints import Fingerprints
from lull.executor.jobs import MARK, Submitted
from lull.executor.pickles import Classes
from lull_events.host.files import write_private
from lull_events.model import ids, requests

_INDEX = "index.json"


class _Index(msgspec.Struct, frozen=True):
    """A stored format: the keys of each job's calls."""

    keys: list[list[str]]
    cluster: int
    modules: local_modules.Locations = {}  # those that the jobs were given
    code_version: str = ""


def write_index(folder: Path, batches: Sequence[Sequence[Call]], jobs: Submitted) -> None:
    keys = [[call.key for call in calls] for calls in batches]
    index = _Index(keys, jobs.cluster, jobs.modules, local_modules.code_version(jobs.modules))
    write_private(folder / _INDEX, msgspec.json.encode(index))


class EarlierRuns:
    def __init__(self, session: Session, kept: Path, surroundings: object) -> None:
        self._session = session
        self._surroundings = surroundings
        self._seen: Counter[bytes] = Counter()
        self._indexes: dict[Path, _Index] = {}
        self._places: dict[str, list[tuple[Path, int, int]]] = {}  # folder, proc and index, by key
        for folder in kept.iterdir():
            with suppress(OSError, msgspec.DecodeError):  # its calls are then made again
                index = msgspec.json.decode((folder / _INDEX).read_bytes(), type=_Index)
                self._indexes[folder] = index
                for proc, keys in enumerate(index.keys):
                    for position, key in enumerate(keys):
                        self._places.setdefault(key, []).append((folder, proc, position))

    def with_keys(
        self, function: Callable[..., object], calls: list[Call], classes: Classes
    ) -> list[Call]:
        """Equal calls are numbered, since a simulation may be called a hundred times alike."""
        fingerprints, keyed = Fingerprints(classes), []
        for call in calls:
            digest = fingerprints.of((function, call.args, call.kwargs, self._surroundings))
            self._seen[digest] += 1
            keyed.append(call._replace(key=f"{digest[:16].hex()}-{self._seen[digest]}"))
        return keyed

    def pick_up(self, calls: list[Call], classes: Classes) -> list[Batch]:
        """Resolves the calls that have a result, and returns those that queued jobs will make."""
        wanted: dict[Path, dict[int, dict[int, Call]]] = {}
        for call in calls:
            for folder, proc, position in self._places.pop(call.key, ()):
                wanted.setdefault(folder, {}).setdefault(proc, {})[position] = call
        sources = local_modules.Sources()
        for folder, jobs in wanted.items():
            for proc, of_job in jobs.items():
                _take_results(job_file(folder, "results", proc), of_job, classes, sources)
        return [
            batch
            for folder, jobs in sorted(wanted.items(), reverse=True)
            for batch in self._adopted(folder, jobs, classes, sources)
        ]

    def _adopted(
        self,
        folder: Path,
        jobs: dict[int, dict[int, Call]],
        classes: Classes,
        sources: local_modules.Sources,
    ) -> Iterator[Batch]:
        if not any(call.is_open for of_job in jobs.values() for call in of_job.values()):
            return
        index = self._indexes[folder]
        if index.code_version != local_modules.code_version(index.modules):
            return  # which of the modules its calls will import is not known yet
        number = index.cluster
        state = self._session.state_for(Selection.of([number]))
        cluster = state.clusters.get(number)
        is_ours = (
            cluster
            and cluster.owner == self._session.token.principal.name
            and cluster.string(MARK, 0) == folder.name  # another pool has such a number too
        )
        for proc, of_job in jobs.items():
            # It may have ended just now.
            _take_results(job_file(folder, "results", proc), of_job, classes, sources)
            record = state.job(number, proc) if is_ours else None
            futures = {position: call.future for position, call in of_job.items() if call.is_open}
            if record and record.fate == "held":
                self._session.ask(requests.Remove([record.id], "its calls are submitted again"))
            elif futures and record and record.fate != "removed" and not record.is_final:
                batch = Batch(ids.job_id(number, proc), folder, futures, classes)
                batch.is_adopted = True
                yield batch


def _take_results(
    path: Path, calls: dict[int, Call], classes: Classes, sources: local_modules.Sources
) -> None:
    """Resolves the calls that have returned, and drops those that have raised, to try again."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        for position, kind, payload in runner.read_outcomes(file):
            if kind == runner.IMPORTS:
                if any(sources.has_changed(*one) for one in pickle.loads(payload)):
                    calls.clear()
                    return
            elif (call := calls.pop(position, None)) and call.is_open and kind == runner.VALUE:
                with suppress(Exception):  # a result that no longer loads is computed again
                    call.future.set_result(pickles.value_in(payload, classes))
