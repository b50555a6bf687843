"""Transfers a job's URLs one by one, and tries again after a failure that may pass.

Everything happens in the calling thread, since on Windows only that thread has the user's rights.
"""

import asyncio
import concurrent.futures.thread  # noqa: F401  # now, since the user may not be able to read these
import encodings.idna  # noqa: F401
import os
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from importlib import import_module
from typing import Self

from lull_formats.errors import printable
from lull_formats.transfer import urls
from lull_formats.transfer.remote import PROXIES, Remote
from lull_workers.transfer.urls.store import Draft, Failure, Progress, Store

DELAYS_S = (0.1, 1.0, 2.0, 4.0, 8.0, 16.0)  # before each further try
SILENCE_S = 120
_LONGEST_DELAY_S = 120  # whatever a server asks for
_TICK_S, _FREEZE_S = 1.0, 3.0
_STORES = {
    "file": "local.LocalStore",
    "http": "web.WebStore",
    "https": "web.WebStore",
    "s3": "s3.S3Store",
}

_Work = Callable[[Progress], Coroutine[None, None, None]]


class Client:
    """Make it with the worker's rights, and enter it with the job's."""

    def __init__(self, remote: Remote, schemes: Iterable[str], folder: str) -> None:
        self._variables, self._folder = remote.variables, folder
        self._runner = asyncio.Runner()
        self._stores: dict[str, Store] = {}
        self._was_frozen = False
        for scheme in schemes:
            module, _, name = _STORES[scheme].partition(".")
            kind = getattr(import_module(f"{__package__}.{module}"), name)
            self._stores[scheme] = store = kind(remote.variables, folder)
            self._runner.run(store.prepare())

    def __enter__(self) -> Self:
        os.environ["NETRC"] = os.devnull  # the worker's is not the job's
        for name in sorted(self._variables.keys() & set(PROXIES)):  # in lower case last
            os.environ[name.lower()] = self._variables[name]
        return self

    def __exit__(self, *_: object) -> None:
        for store in self._stores.values():
            with suppress(Exception):
                self._runner.run(store.close())
        self._runner.close()

    def download(self, url: str, path: str, most: int | None) -> None:
        """Raises Failure unless the file is whole. It may have at most that many bytes."""
        store = self._stores[urls.scheme_of(url)]
        with open(path, "xb") as file:
            draft = Draft(file, self._folder, most)

            async def work(progress: Progress) -> None:
                await store.get(url, draft, progress)
                draft.check_whole()

            self._with_retries(url, work, lambda: draft.size if draft.can_resume else 0)

    def upload(self, path: str, url: str) -> None:
        store = self._stores[urls.scheme_of(url)]
        self._with_retries(url, lambda progress: store.put(path, url, progress), lambda: 0)

    def remove(self, url: str) -> None:
        """Tries only once, since nothing is lost if it fails."""
        store = self._stores[urls.scheme_of(url)]
        try:
            self._runner.run(self._watched(lambda _: store.remove(url)))
        except Exception as error:
            raise error if isinstance(error, Failure) else store.failure_of(error) from None

    def remove_folder(self, url: str) -> None:
        self._stores[urls.scheme_of(url)].remove_folder(url)

    def _with_retries(self, url: str, work: _Work, kept: Callable[[], int]) -> None:
        """A failed try is not counted if it was frozen, or if more bytes are `kept` after it."""
        failures = most_kept = 0
        while True:
            self._was_frozen = False
            try:
                return self._runner.run(self._watched(work))
            except Exception as error:
                store = self._stores[urls.scheme_of(url)]
                failure = error if isinstance(error, Failure) else store.failure_of(error)
            if kept() > most_kept:
                failures, most_kept = 0, kept()
            # A disk that hangs looks like a freeze, and no freeze cuts a local file off.
            is_excused = self._was_frozen and urls.scheme_of(url) != "file"
            if not failure.is_passing or (failures == len(DELAYS_S) and not is_excused):
                tries = f" (tried {failures + 1} times)" * failure.is_passing
                failure.args = (printable(f"{urls.shown(url)[:1000]}: {failure}{tries}"),)
                raise failure from None
            if not is_excused:
                time.sleep(max(DELAYS_S[failures], min(failure.wait_s, _LONGEST_DELAY_S)))
                failures += 1

    async def _watched(self, work: _Work) -> None:
        """Gives up on a transfer that is silent. It counts ticks, so time spent frozen is free."""
        task = asyncio.ensure_future(work(progress := Progress()))
        silent_s, moved = 0.0, 0
        while not task.done():
            began = time.time()  # which also shows that the machine has slept
            await asyncio.wait([task], timeout=_TICK_S)
            self._was_frozen |= time.time() - began > _FREEZE_S
            silent_s, moved = (silent_s + _TICK_S) * (progress.value == moved), progress.value
            if silent_s >= SILENCE_S and task.cancel():
                await asyncio.wait([task], timeout=_TICK_S)
                raise Failure(f"nothing has moved for {SILENCE_S} s", is_passing=True)
        await task
