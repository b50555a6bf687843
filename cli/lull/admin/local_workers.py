"""Finds the workers on this machine, and sends them their owner's requests."""

import contextlib
from collections.abc import Callable, Set
from pathlib import Path
from typing import NamedTuple

from lull.client.user_folder import UserFolder, is_home_chosen, joined_pools, worker_is_down
from lull_events.host import identity
from lull_events.host.files import joined_pools_folder
from lull_events.store.connection import NotAllowed, PoolDown
from lull_formats.errors import LullError, did_you_mean
from lull_workers.base.control_messages import AskHistory, AskStatus, Call, JobRun, Pause, Status
from lull_workers.base.job_history import JobHistory
from lull_workers.daemon import control
from lull_workers.system import addresses

_SAVING_S = 10
SILENT_ADVICE = "Its jobs stay frozen until it answers. Try again, or restart its worker."


def own_folders() -> list[Path]:
    with contextlib.suppress(PermissionError):  # somebody else's home
        pools = UserFolder.default().local_pools()  # the owner's commands apply to all pools
        return [folder for pool in pools for folder in sorted(pool.glob("desktops/*"))]
    return []


class Desktop(NamedTuple):
    """A personal pool's desktop and a joined one are usually both named after the machine."""

    machine: str  # empty for a worker of somebody else's, until it answers
    pool: str

    @classmethod
    def of(cls, status: Status) -> "Desktop":
        return cls(status.machine, status.pool)

    @property
    def full_name(self) -> str:
        return f"{self.machine}@{self.pool}"

    def name_among(self, pools: Set[str]) -> str:
        return self.full_name if len(pools) > 1 else self.machine

    def is_meant_by(self, name: str | None) -> bool:
        return name in (None, self.machine, self.full_name)


def _own_desktops() -> dict[Path, Desktop]:
    return {folder: Desktop(folder.name, folder.parents[1].name) for folder in own_folders()}


def _own_addresses() -> dict[str, Desktop]:
    return {addresses.address_of("owner", folder): one for folder, one in _own_desktops().items()}


def _addresses() -> dict[str, Desktop]:
    own = _own_addresses()
    if not (own or is_home_chosen()):
        return dict.fromkeys(addresses.on_this_machine("owner"), Desktop("", ""))
    joined = {joined_pools_folder() / pool / "desktop": pool for pool in joined_pools()}
    return {addresses.address_of("owner", at): Desktop("", one) for at, one in joined.items()} | own


class WorkerStatuses(NamedTuple):
    answered: dict[str, Status]  # by address
    silent: list[str]  # the names of the workers that hang
    down: list[str]  # the joined pools whose worker does not run
    refusals: list[str]
    pools: Set[str] = frozenset()  # of all the workers, also those that were not asked for

    def name_of(self, status: Status) -> str:
        return Desktop.of(status).name_among(self.pools)

    def raise_if_any_failed(self) -> None:
        """Raises if a worker refused or did not answer. Call it after showing the others."""
        troubles = [
            *self.refusals,
            *(f"{name} does not answer. {SILENT_ADVICE}" for name in self.silent),
            *(str(worker_is_down(pool)) for pool in self.down),
        ]
        if troubles:
            raise (NotAllowed if self.refusals else LullError)(" ".join(troubles))


def statuses(name: str | None) -> WorkerStatuses:
    """Asks the workers for their status.

    It asks those of this user's pools, and of the pools that the machine has joined. With neither
    a pool of the user's nor LULL_HOME, it asks all on the machine.
    """
    found, silent, absent = {}, [], []
    for address, desktop in _addresses().items():
        try:
            if status := control.call(address, AskStatus()).status:
                found[address] = status
        except control.HANGS:
            silent.append(desktop)
        except (OSError, ValueError):
            absent.append(desktop)
    if not (found or silent):
        if pools := joined_pools():
            raise worker_is_down(pools[0])
        if is_home_chosen():
            advice = "Start one with 'lull up --detach', or unset LULL_HOME for this machine's own."
            raise PoolDown(f"no worker is running in {UserFolder.default().path}. {advice}")
        raise PoolDown("no worker is running on this machine. Start one with 'lull up --detach'.")
    known = [*map(Desktop.of, found.values()), *(one for one in silent if one.machine)]
    is_known = bool(name) and any(one.is_meant_by(name) for one in known)
    if name and not is_known and all(one.machine for one in silent):
        raise _no_such_desktop(name, known)
    wanted = [one for one in silent if (one.is_meant_by(name) if one.machine else not is_known)]
    return WorkerStatuses(
        {address: one for address, one in found.items() if Desktop.of(one).is_meant_by(name)},
        [one.machine or "a worker on this machine" for one in wanted],
        down=[] if name else _lending([one.pool for one in absent if not one.machine]),
        refusals=[],
        pools={one.pool for one in known},
    )


def _lending(pools: list[str]) -> list[str]:
    """Those among the joined pools in which this machine does more than submit."""
    return sorted(({*pools} & {*joined_pools()}) - {*identity.pools()}) if pools else []


def _no_such_desktop(name: str, known: list[Desktop]) -> LullError:
    pools = {one.pool for one in known}
    names = [one.name_among(pools) for one in known]
    advice = did_you_mean(name, names, f"It has {', '.join(names)}.")
    return LullError(f"this machine has no desktop '{name}'. {advice}")


def job_runs(
    name: str | None, since_s: int, until_s: int
) -> tuple[list[tuple[Desktop, JobRun]], WorkerStatuses]:
    """The jobs that have run here. The user's own desktops' records are read without a worker."""
    own = _own_desktops()
    try:
        workers = statuses(name)
    except LullError:
        if not own:
            raise
        if name and not any(one.is_meant_by(name) for one in own.values()):
            raise _no_such_desktop(name, list(own.values())) from None
        workers = WorkerStatuses({}, [], [] if name else _lending(joined_pools()), [])
    found = [
        (desktop, run)
        for folder, desktop in own.items()
        if desktop.is_meant_by(name)
        for run in _recorded(folder, since_s, until_s)
    ]
    for address, status in workers.answered.items():
        request, is_read = AskHistory(since_s, until_s), address in _own_addresses()
        past = [] if is_read else control.call(address, request, timeout_s=30).visits
        current = [job.visit for job in status.jobs if job.visit.began_s <= until_s]
        found += [(Desktop.of(status), run) for run in (*past, *current)]
    return sorted(found, key=lambda pair: pair[1].began_s), workers


def _recorded(folder: Path, since_s: int, until_s: int) -> list[JobRun]:
    try:
        return list(JobHistory(folder).during(since_s, until_s))
    except NotADirectoryError:
        return []
    except OSError as error:
        raise LullError(f"cannot read {error.filename}: {error.strerror}.") from None


def pause(name: str | None, seconds: int | None) -> WorkerStatuses:
    """Pauses the desktops for that long. 0 ends a pause, and None lasts until it is ended."""
    return tell(name, lambda status: Pause(seconds))


def tell(name: str | None, call_for: Callable[[Status], Call]) -> WorkerStatuses:
    """Sends each desktop a call that only its owner may send. Gives the statuses afterwards."""
    desktops = statuses(name)
    are_several = len(desktops.answered) > 1
    has_own = not desktops.answered.keys().isdisjoint(_own_addresses())
    for address, status in list(desktops.answered.items()):
        if has_own and status.is_coarse:  # a personal pool on somebody else's desktop
            del desktops.answered[address]
            continue
        try:
            reply = control.call(address, call_for(status), _SAVING_S)
        except (OSError, ValueError):
            del desktops.answered[address]
            desktops.silent.append(desktops.name_of(status))
            continue
        desktops.answered[address] = reply.status or status
        if reply.refusal:
            del desktops.answered[address]
            whose = f"{desktops.name_of(status)}: " if are_several else ""
            desktops.refusals.append(whose + reply.refusal)
    if not desktops.answered:
        desktops.raise_if_any_failed()
    return desktops
