"""Writes a job's returned files as its user, and later deletes the files that they displaced."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from lull_events.model import requests
from lull_events.model.access import Token
from lull_events.model.records import OutputDelivery
from lull_events.store.connection import Connection
from lull_formats.transfer.delivery import Receipt
from lull_formats.transfer.displaced import Reminders
from lull_workers.base import inbox
from lull_workers.base.clock import steady_ms
from lull_workers.base.entry_points import helper_command
from lull_workers.base.protocol import TransferResult
from lull_workers.core.home_work import Work
from lull_workers.submit_host.hosts import Host, exchange

AT_ONCE_PER_USER = 4
LEASE_MS = 15_000
_NO_JOB = "0.0"
_CLEARING_S = 3600

_reminders = Reminders(Path("displaced"))  # in the desktop's folder
_running: dict[str | None, threading.Semaphore] = {}


class Postponed(OSError):
    """This desktop may not write the files now."""


def _run_transfer_helper(
    task: str,
    request: tuple[object, ...],
    account: str | None,
    host: Host,
    job: str = _NO_JOB,
    renew: Callable[[], bool] = lambda: True,
) -> bytes:
    """Runs the transfer helper, and asks `renew` every few seconds whether it may go on.

    Raises OSError.
    """
    title = "writing returned files" if task == "home" else "deleting old files"
    work = Work(job, account or "", title, helper_command("transfer", task), restarts=True)
    with _running.setdefault(account, threading.Semaphore(AT_ONCE_PER_USER)):
        asked_ms = steady_ms()
        if not (renew() and (process := host.start(work, asked_ms + LEASE_MS * 2 // 3))):
            raise Postponed("the desktop's owner is using it")
        with ThreadPoolExecutor(1) as thread:
            answer = thread.submit(exchange, process, msgspec.json.encode((*request, account)))
            while not wait([answer], LEASE_MS / 5000).done:
                asked_ms = steady_ms()
                if renew():
                    process.allow_until(asked_ms + LEASE_MS * 2 // 3)
    if isinstance(process.wait(), requests.Stopped):
        raise Postponed("the desktop's owner has come")
    return answer.result()


def delete(files: list[str], account: str | None, host: Host) -> None:
    _run_transfer_helper("clear", (None, files), account, host)


def clear_displaced_forever(host: Host) -> NoReturn:
    while True:
        with suppress(OSError):
            clear_displaced(host)
        time.sleep(_CLEARING_S)


def clear_displaced(host: Host | None = None) -> None:
    for folder, account in _reminders.due():
        _run_transfer_helper("clear", (os.fsencode(folder), []), account, host or Host())


def deliver(
    token: Token,
    output_delivery: OutputDelivery,
    account: str | None,
    host: Host,
    renew: Callable[[], bool] = lambda: True,
) -> None:
    """Writes the files. Raises OSError if another try may work. Run it in the desktop's folder."""
    answer = _run_transfer_helper(
        "home", (output_delivery,), account, host, output_delivery.job, renew
    )
    try:
        result, receipt = msgspec.json.decode(answer, type=tuple[TransferResult, Receipt])
    except msgspec.DecodeError:
        raise OSError("the transfer helper failed") from None
    for folder in receipt.kept:
        _reminders.add(os.fsdecode(folder), account)
    if result.is_passing:
        raise OSError(result.trouble)
    details = (result.trouble, receipt.notes, receipt.displaced)
    report = requests.Delivered(output_delivery.job, output_delivery.attempt, *details)
    with Connection(token) as connection:
        inbox.send(connection, [report])
