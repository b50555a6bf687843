"""Pickles calls for their jobs, and unpickles what the jobs return."""

import functools
import io
import linecache
import marshal
import pickle
import re
import sys
from types import CodeType
from typing import Any

import cloudpickle

Classes = dict[str, type]  # those that travel by value, since no module has them

_FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(.*)", line (\d+), in .*\n(?!    )', re.MULTILINE)


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that a job has raised."""


def note_class(thing: object, classes: Classes) -> None:
    if isinstance(thing, type) and (thing.__module__ == "__main__" or "<" in thing.__qualname__):
        classes.setdefault(f"{thing.__module__}.{thing.__qualname__}", thing)


def is_cached_by_value(thing: Any) -> bool:
    """Whether it is a function under `functools.cache` that no job could import."""
    if not isinstance(thing, functools._lru_cache_wrapper):
        return False
    module, name = thing.__module__, getattr(thing, "__qualname__", "")
    found: object = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return module == "__main__" or found is not thing


class _CacheDecorator:
    """Is unpickled as `functools.lru_cache(...)`."""

    def __init__(self, cached: Any) -> None:
        self._parameters = cached.cache_parameters()

    def __call__(self) -> None:
        """Only lets pickle take it for a function."""

    def __reduce__(self) -> tuple[object, ...]:
        return functools.lru_cache, (self._parameters["maxsize"], self._parameters["typed"])


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, classes: Classes) -> None:
        super().__init__(file)
        self._classes = classes

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, CodeType):  # cloudpickle would drop the file's name from tracebacks
            return marshal.loads, (marshal.dumps(thing),)
        if is_cached_by_value(thing):
            return _CacheDecorator(thing), (thing.__wrapped__,)
        note_class(thing, self._classes)
        return super().reducer_override(thing)


def for_job(value: object, classes: Classes) -> bytes:
    """Pickles the value, and then the names of its classes, which it adds to `classes`."""
    found: Classes = {}
    pickler = _Pickler(file := io.BytesIO(), found)
    pickler.dump(value)
    pickler.dump({n: kind for n, kind in found.items() if classes.setdefault(n, kind) is kind})
    return file.getvalue()


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, classes: Classes) -> None:
        super().__init__(io.BytesIO(pickled))
        self._classes = classes

    def persistent_load(self, name: str) -> type:
        return self._classes[name]


def value_in(payload: bytes, classes: Classes) -> Any:
    return _Unpickler(payload, classes).load()


def _with_source(frame: re.Match[str]) -> str:
    """Adds a line that only the caller has, as of a notebook or of a script that stayed here."""
    line = linecache.getline(frame[1], int(frame[2])).strip()
    return frame[0] + f"    {line}\n" * bool(line)


def exception_in(payload: bytes, classes: Classes, job: str) -> BaseException:
    traceback, pickled = pickle.loads(payload)
    cause = RemoteTraceback(
        f"in job {job}\n{_FRAME_WITHOUT_SOURCE.sub(_with_source, traceback).rstrip()}"
    )
    try:
        sent = value_in(pickled, classes)
    except Exception as error:
        raise pickle.UnpicklingError(f"{error}. It was this exception {cause}") from error
    if isinstance(sent, tuple):
        kind, args, attributes = sent
        sent = kind.__new__(kind)
        sent.args = args
        vars(sent).update(attributes)
    assert isinstance(sent, BaseException)
    sent.__cause__ = cause
    return sent
