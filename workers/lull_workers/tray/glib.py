"""Calls the C libraries of GLib's family. PyGObject has no wheels, and would take 5 MB more."""

import ctypes
import os
import queue
import sys
from collections.abc import Callable
from functools import partial
from typing import Any


class Pointer(ctypes.c_void_p):
    """ctypes returns a subclass as it is, and so passes it on at its full width."""


class Library:
    """Its functions, and those of the libraries that it needs. Each returns a pointer.

    Raises OSError if it is not installed.
    """

    def __init__(self, file_name: str) -> None:
        self._library = ctypes.CDLL(file_name)

    def __getattr__(self, name: str) -> Callable[..., Pointer]:
        function = self._library[name]
        function.restype = Pointer
        return partial(_call, function)


def _call(function: Callable[..., Pointer], *arguments: object) -> Pointer:
    return function(*(os.fsencode(one) if isinstance(one, str) else one for one in arguments))


_callbacks: list[Any] = []  # C holds no reference that Python could count


def callback(work: Callable[[], object]) -> Any:
    """A C function that ignores its arguments, and returns 0. It is never freed."""

    def call() -> int:
        try:
            work()
        except Exception:  # ctypes would return any number, and GLib might then call again
            sys.excepthook(*sys.exc_info())
        return 0

    _callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int)(call))
    return _callbacks[-1]


class MainLoop:
    def __init__(self, glib: Library) -> None:
        self._glib = glib
        self._loop = glib.g_main_loop_new(None, False)
        self._work: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._do_next = callback(lambda: self._work.get()())

    def run(self) -> None:
        self._glib.g_main_loop_run(self._loop)

    def quit(self) -> None:
        self._glib.g_main_loop_quit(self._loop)

    def soon(self, work: Callable[[], None]) -> None:
        """Has the loop do the work. Any thread may call this."""
        self._work.put(work)
        self._glib.g_idle_add(self._do_next, None)
