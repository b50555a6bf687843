"""Finds the workers on this machine, and sends them their owner's requests."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from lull.client.user_folder import UserFolder, is_home_chosen, joined_pools, worker_is_down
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


def _own_addresses() -> dict[str, str]:
    return {addresses.address_of("owner", folder): folder.name for folder in own_folders()}


def _addresses() -> dict[str, str | None]:
    """Each worker's address, with its desktop's name. None for another user's worker."""
    own = _own_addresses()
    if not (own or is_home_chosen()):
        return dict.fromkeys(addresses.on_this_machine("owner"))
    joined = (joined_pools_folder() / pool / "desktop" for pool in joined_pools())
    return dict.fromkeys(addresses.address_of("owner", folder) for folder in joined) | own


class WorkerStatuses(NamedTuple):
    answered: dict[str, Status]  # by address
    silent: list[str]  # the names of the workers that hang
    refusals: list[str]
    has_several_pools: bool = False

    def name_of(self, status: Status) -> str:
        return f"{status.machine} in {status.pool}" if self.has_several_pools else status.machine

    def raise_if_any_failed(self) -> None:
        """Raises if a worker refused or did not answer. Call it after showing the others."""
        silences = [f"{name} does not answer. {SILENT_ADVICE}" for name in self.silent]
        if self.refusals or silences:
            raise (NotAllowed if self.refusals else LullError)(" ".join(self.refusals + silences))


def statuses(name: str | None) -> WorkerStatuses:
    """Asks the workers for their status.

    It asks those of this user's pools, and of the pools that the machine has joined. With neither
    a pool of the user's nor LULL_HOME, it asks all on the machine.
    """
    found, silent = {}, []
    for address, known_as in _addresses().items():
        try:
            if status := control.call(address, AskStatus()).status:
                found[address] = status
        except (TimeoutError, BlockingIOError):  # the latter if the worker's backlog is full
            silent.append(known_as)
        except (OSError, ValueError):
            continue
    if not (found or silent):
        if pools := joined_pools():
            raise worker_is_down(pools[0])
        if is_home_chosen():
            advice = "Start one with 'lull up --detach', or unset LULL_HOME for this machine's own."
            raise PoolDown(f"no worker is running in {UserFolder.default().path}. {advice}")
        raise PoolDown("no worker is running on this machine. Start one with 'lull up --detach'.")
    names = [*(status.machine for status in found.values()), *filter(None, silent)]
    if name and name not in names and None not in silent:
        raise _no_such_desktop(name, names)
    wanted = [one for one in silent if name in (None, one) or (not one and name not in names)]
    return WorkerStatuses(
        {address: status for address, status in found.items() if name in (None, status.machine)},
        [one or "a worker on this machine" for one in wanted],
        refusals=[],
        has_several_pools=len({status.pool for status in found.values()}) > 1,
    )


def _no_such_desktop(name: str, names: list[str]) -> LullError:
    advice = did_you_mean(name, names, f"It has {', '.join(names)}.")
    return LullError(f"this machine has no desktop '{name}'. {advice}")


def job_runs(
    name: str | None, since_s: int, until_s: int
) -> tuple[list[tuple[str, JobRun]], WorkerStatuses]:
    """The jobs that have run here. The user's own desktops' records are read without a worker."""
    folders = own_folders()
    names, workers = [folder.name for folder in folders], WorkerStatuses({}, [], [])
    try:
        workers = statuses(name)
    except LullError:
        if not folders:
            raise
        if name and name not in names:
            raise _no_such_desktop(name, names) from None
    found = [
        (folder.name, run)
        for folder in folders
        if name in (None, folder.name)
        for run in _recorded(folder, since_s, until_s)
    ]
    for address, status in workers.answered.items():
        if name in (None, status.machine):
            request = AskHistory(since_s, until_s)
            is_read = address in _own_addresses()
            past = [] if is_read else control.call(address, request, timeout_s=30).visits
            current = [job.visit for job in status.jobs if job.visit.began_s <= until_s]
            found += [(status.machine, run) for run in (*past, *current)]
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
            desktops.silent.append(status.machine)
            continue
        desktops.answered[address] = reply.status or status
        if reply.refusal:
            del desktops.answered[address]
            whose = f"{desktops.name_of(status)}: " if are_several else ""
            desktops.refusals.append(whose + reply.refusal)
    if not desktops.answered:
        desktops.raise_if_any_failed()
    return desktops
