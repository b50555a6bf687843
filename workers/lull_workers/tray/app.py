"""Follows the workers, and does what the menu asks. It sleeps for as long as nothing changes."""

import contextlib
import os
import queue
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn, Protocol

from lull_workers.base.control_messages import Summary
from lull_workers.base.threads import start_essential
from lull_workers.daemon import control
from lull_workers.system import job_marker, python
from lull_workers.tray import told, view, workers
from lull_workers.tray.view import Action, Notice, View

_FIRST_RETRY_S, _LAST_RETRY_S = 0.5, 30


class Panel(Protocol):
    """The system's tray. The app calls it from a thread of its own."""

    def show(self, view: View) -> None: ...

    def notify(self, notice: Notice) -> bool:
        """False if nothing is there to show it."""


class App:
    """`start`, `click` and `look` are for any thread. The rest runs in the app's own."""

    _panel: Panel

    def __init__(self) -> None:
        if job_marker.is_job(os.getpid()):
            sys.exit("A job may not show the owner's icon.")
        self._work: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._summaries: dict[str, Summary | None] = {}  # by address; None until it has answered
        self._told: dict[str, str] = {}  # the last news on each subject
        self._retry_s = _FIRST_RETRY_S
        self._retry_at: float | None = None

    def start(self, panel: Panel) -> None:
        self._panel = panel
        self.look()
        start_essential(self._run_forever)

    def click(self, action: Action) -> None:
        if action is Action.OPEN_PAGE:
            threading.Thread(target=self._show_page, daemon=True).start()
        else:
            self._work.put(partial(self._pause, action))

    def look(self) -> None:
        """Looks for new workers, and tries again to tell what could not be told."""
        self._work.put(self._look)

    def _run_forever(self) -> NoReturn:
        while True:
            wait_s = self._retry_at and max(self._retry_at - time.monotonic(), 0)
            try:
                work = self._work.get(timeout=wait_s)
            except queue.Empty:
                work = self._look
            work()

    def _look(self) -> None:
        self._retry_at = None
        for address in workers.find() - self._summaries.keys():
            try:
                link = workers.connect(address)
            except PermissionError:
                continue
            except OSError:
                self._retry_later()
                continue
            self._summaries[address] = None
            threading.Thread(target=self._follow, args=(address, link), daemon=True).start()
        self._tell_what_is_new()

    def _retry_later(self) -> None:
        if self._retry_at is None:
            self._retry_at = time.monotonic() + self._retry_s
            self._retry_s = min(self._retry_s * 2, _LAST_RETRY_S)

    def _follow(self, address: str, link: socket.socket) -> None:
        """Runs in a thread for each worker."""
        with link, contextlib.suppress(OSError, ValueError):
            for summary in control.summaries(link):
                self._work.put(partial(self._note, address, summary))
        self._work.put(partial(self._note, address, None))

    def _note(self, address: str, summary: Summary | None) -> None:
        if summary:
            self._summaries[address], self._retry_s = summary, _FIRST_RETRY_S
        else:
            del self._summaries[address]
            self._retry_later()
        self._panel.show(view.view_of(list(filter(None, self._summaries.values()))))
        self._tell_what_is_new()

    def _tell_what_is_new(self) -> None:
        for summary in filter(None, self._summaries.values()):
            self._tell_once("welcome", "welcome", view.welcome(summary))
            limits = f"the limits of {summary.machine} in {summary.pool}"
            self._tell_once(limits, summary.overruled, view.overruled(summary))

    def _tell_once(self, subject: str, news: str, notice: Notice) -> None:
        """Empty news is only recorded, so that the same news is told again when it returns."""
        tell = partial(self._panel.notify, notice) if news else lambda: True
        if self._told.get(subject) != news and told.once(subject, news, tell):
            self._told[subject] = news

    def _pause(self, action: Action) -> None:
        for address, summary in self._summaries.items():
            try:
                trouble = workers.call(address, workers.pause_for(action)).refusal
            except (OSError, ValueError):
                trouble = "it does not answer. Try again, or tell your administrator."
            if trouble:
                what = "resume" if action is Action.RESUME else "pause"
                where = summary.machine if summary else "this computer"
                if summary and len(self._summaries) > 1:
                    where += f" in {summary.pool}"
                body = trouble[0].upper() + trouble[1:]
                self._panel.notify(Notice(f"Lull could not {what} {where}", body))

    def _show_page(self) -> None:
        """The page has a process of its own, which ends once the page is closed."""
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        with contextlib.suppress(OSError):
            if python.start_python("lull", "owner", "app", "--page", **quiet).wait() <= 0:
                return
        advice = "Check that a web browser is installed. 'lull owner app --page' says more."
        self._panel.notify(Notice("Lull could not open your page", advice))
