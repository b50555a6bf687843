"""The program that a job runs: it makes a batch of calls, and appends each outcome to a file.

It travels as a single file, and needs only the standard library and cloudpickle. A job that starts
again skips the calls whose outcomes are in that file.
"""

from __future__ import annotations

import io
import os
import pickle
import struct
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType, FunctionType, ModuleType
from typing import Any, BinaryIO, cast

VALUE, ERROR, FAILURE = range(3)  # the call returned, it raised, or its outcome cannot be sent
IMPORTS = 3  # no outcome: the name, file and digest of local modules that the job has imported
CHECKPOINT_CODE = 85
PACKAGES = "site-packages"  # in the archive: installed packages, if no environment brings them

_USUAL_START_S = 3
_HEADER = struct.Struct("<IBQI")  # the call's index, the kind, the payload's size, a checksum


def read_outcomes(file: BinaryIO) -> Iterator[tuple[int, int, bytes]]:
    """Yields each call's index, kind and payload, and leaves the file after the last whole one."""
    end = os.fstat(file.fileno()).st_size
    while (start := file.tell()) + _HEADER.size <= end:
        index, kind, size, checksum = _HEADER.unpack(header := file.read(_HEADER.size))
        is_whole = file.tell() + size <= end
        payload = file.read(size) if is_whole else b""
        if not is_whole or checksum != zlib.crc32(payload, zlib.crc32(header[:-4])):
            file.seek(start)
            return
        yield index, kind, payload


def _write(file: BinaryIO, index: int, kind: int, payload: bytes) -> None:
    start = _HEADER.pack(index, kind, len(payload), 0)[:-4]
    checksum = zlib.crc32(payload, zlib.crc32(start))
    file.write(_HEADER.pack(index, kind, len(payload), checksum))
    file.write(payload)
    file.flush()


class _Finder:
    """Finds the caller's own modules where the caller has them."""

    def __init__(self, locations: dict[str, str]) -> None:
        self._locations = locations

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if not (place := self._locations.get(name)):
            return None
        if not os.path.isdir(place):
            return spec_from_file_location(name, place)
        if os.path.exists(first := os.path.join(place, "__init__.py")):
            return spec_from_file_location(name, first)
        namespace = ModuleSpec(name, None, is_package=True)
        namespace.submodule_search_locations = [place]
        return namespace


class _FixedSource(SourceFileLoader):
    """Runs the given source. `__file__` stays the real file, beside which data may lie."""

    source = b""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.source, self.path, "exec", dont_inherit=True)


class _LocalModules:
    """Gives local modules the source that they had at submission, and notes which are imported."""

    def __init__(self, snapshot: str, ignored: list[str]) -> None:
        self.unreported: list[tuple[str, str, bytes]] = []
        self._ignored = ignored
        self._sources: dict[str, bytes] = _load(snapshot) if snapshot else {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name.partition(".")[0] in self._ignored:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (one.find_spec(name, path, target) for one in later if hasattr(one, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and type(spec.loader) is SourceFileLoader and _is_local(file := spec.loader.path):
            import hashlib  # which is slow to import

            member = member_of(name, file)
            source = (
                self._sources[member] if member in self._sources else spec.loader.get_data(file)
            )
            spec.loader = loader = _FixedSource(name, file)
            loader.source = source
            self.unreported.append((name, file, hashlib.sha256(source).digest()))
        return spec


def member_of(module: str, file: str) -> str:
    """The path of a module's file, from the folder that has its top-level package."""
    is_package = os.path.basename(file) == "__init__.py"
    return module.replace(".", "/") + "/__init__" * is_package + ".py"


def _is_local(file: str) -> bool:
    is_standard = file.startswith(os.path.dirname(os.__file__) + os.sep)
    return not is_standard and {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))


def _provide_modules(setup: dict[str, Any]) -> _LocalModules:
    sys.path[:1] = setup["path"]
    if setup["archive"]:
        import tempfile
        import zipfile

        sys.path.insert(0, tempfile.mkdtemp())
        with zipfile.ZipFile(setup["archive"]) as archive:
            archive.extractall(sys.path[0])
        if os.path.isdir(packages := os.path.join(sys.path[0], PACKAGES)):
            import site

            site.addsitedir(packages)
    # Both ends need the same cloudpickle. The other locations are for what the path lacks.
    pickler = {name: place for name, place in setup["locations"].items() if name == "cloudpickle"}
    local = _LocalModules(setup["snapshot"], setup["ignored"])
    sys.meta_path[:] = [_Finder(pickler), local, *sys.meta_path, _Finder(setup["locations"])]
    return local


_REDUCTION = "multiprocessing.reduction"


def _by_value(pickler: object, thing: object) -> Any:
    import cloudpickle

    if isinstance(thing, (type, FunctionType)) and thing.__module__ == "__main__":
        return pickle.loads, (cloudpickle.dumps(thing),)
    return NotImplemented


class _ReductionLoader:
    """Lets a call pass the script's functions to further processes, though no module has them.

    It waits until a call imports `multiprocessing`, which few do and which takes a while.
    """

    def __init__(self, usual: Any) -> None:
        self._usual = usual  # which may read a zip file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)

    @classmethod
    def install(cls) -> None:
        if module := sys.modules.get(_REDUCTION):
            module.ForkingPickler.reducer_override = _by_value
        sys.meta_path.insert(0, cls)

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> Any:
        spec = PathFinder.find_spec(name, path) if name == _REDUCTION else None
        if spec:
            spec.loader = cast(Any, cls(spec.loader))
        return spec

    def exec_module(self, module: ModuleType) -> None:
        self._usual.exec_module(module)
        module.ForkingPickler.reducer_override = _by_value


_NOT_COPIED: dict[int, object] = {}


def _not_copied(key: int) -> object:
    return _NOT_COPIED[key]


def _copier() -> Callable[[Any], Any]:
    """Copies as pickling does, but classes and code stay themselves."""
    import cloudpickle

    class Copier(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: object) -> Any:
            if isinstance(thing, (type, CodeType)):
                _NOT_COPIED[id(thing)] = thing
                return _not_copied, (id(thing),)
            return NotImplemented if thing is _not_copied else super().reducer_override(thing)

    def copy(value: object) -> Any:
        Copier(file := io.BytesIO()).dump(value)
        return pickle.loads(file.getbuffer())

    return copy


def _pickler_with(class_names: dict[int, str]) -> Callable[[BinaryIO], pickle.Pickler]:
    """The caller's own classes go back by name, so that it gets them and not their copies."""
    import cloudpickle

    class ByName(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, thing: object) -> str | None:
            return class_names.get(id(thing))

    return lambda file: (ByName if class_names else cloudpickle.Pickler)(file)


class _Caller:
    def __init__(self, function: bytes, arguments: bytes) -> None:
        self._class_names: dict[int, str] = {}
        self._classes: list[type] = []  # which keeps their ids from being used again
        self._not_loaded: tuple[int, bytes] | None = None
        self._pickler, self._copy = _pickler_with(self._class_names), _copier()
        try:
            self._function, self._arguments = self._load(function), self._load(arguments)
        except BaseException as error:
            self._not_loaded = self._raised(error)

    def _load(self, pickled: bytes) -> Any:
        unpickler = pickle.Unpickler(io.BytesIO(pickled))
        value, classes = unpickler.load(), unpickler.load()
        self._classes += classes.values()
        self._class_names.update({id(kind): name for name, kind in classes.items()})
        return value

    def _pickled(self, value: object) -> bytes:
        self._pickler(file := io.BytesIO()).dump(value)
        return file.getvalue()

    def call(self, index: int) -> tuple[int, bytes]:
        if self._not_loaded:
            return self._not_loaded
        (args, kwargs), self._arguments[index] = self._arguments[index], None
        if index + 1 < len(self._arguments):  # later calls may have the same objects
            with suppress(Exception):  # such as a connection, which unpickling has opened
                args, kwargs = self._copy((args, kwargs))
        try:
            value = self._function(*args, **kwargs)
        except BaseException as error:
            return self._raised(error)
        try:
            return VALUE, self._pickled(value)
        except Exception as error:
            return _failure(f"the result cannot be pickled ({_described(error)})")

    def _raised(self, error: BaseException) -> tuple[int, bytes]:
        import traceback

        frames = error.__traceback__ and error.__traceback__.tb_next  # without this module's
        text = "".join(traceback.format_exception(type(error), error, frames))
        try:
            return ERROR, pickle.dumps((text, self._pickled(_sendable(error))))
        except Exception as why:
            return _failure(f"the exception cannot be pickled ({_described(why)}):\n{text}")


def _sendable(error: BaseException) -> object:
    """The exception or, if pickle would not restore it, its class, arguments and attributes."""
    import copy

    import cloudpickle

    def can_be_pickled(value: object) -> bool:
        try:
            return bool(cloudpickle.dumps(value))
        except Exception:
            return False

    try:  # pickle calls the class with `args`, as this does, which few own classes expect
        if str(copy.copy(error)) == str(error) and can_be_pickled(error):
            return error
    except Exception:
        pass
    args = tuple(one if can_be_pickled(one) else repr(one) for one in error.args)
    return (
        type(error),
        args,
        {k: value for k, value in vars(error).items() if can_be_pickled(value)},
    )


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _failure(cause: str) -> tuple[int, bytes]:
    return FAILURE, cause.encode(errors="backslashreplace")


def _load(path: str) -> Any:
    with open(path, "rb") as file:
        return pickle.load(file)


def main(setup_path: str, calls_path: str, results_path: str) -> int:
    began = time.monotonic()
    setup, (count, arguments) = _load(setup_path), _load(calls_path)
    if (version := "{}.{}".format(*sys.version_info)) != setup["version"]:
        sys.exit(f"The job has Python {version}, but its calls need {setup['version']}.")
    local = _provide_modules(setup)
    _ReductionLoader.install()
    caller = _Caller(setup.pop("function"), arguments)
    # Starting again after a checkpoint should cost little beside the work.
    batch_s = setup["batch_s"] * max((time.monotonic() - began) / _USUAL_START_S, 1)
    with open(results_path, "a+b") as results:
        results.seek(0)
        done = {index for index, kind, _ in read_outcomes(results) if kind != IMPORTS}
        results.truncate()  # an outcome that was cut off
        for index in sorted(set(range(count)) - done):
            outcome = caller.call(index)
            if local.unreported:
                imports, local.unreported = local.unreported, []
                _write(results, index, IMPORTS, pickle.dumps(imports))
            _write(results, index, *outcome)
            if batch_s and index + 1 < count and time.monotonic() - began > batch_s:
                return CHECKPOINT_CODE
    return 0


if __name__ == "__main__":
    for stream in (sys.stdout, sys.stderr):  # the caller reads them, whatever this machine's locale
        cast(io.TextIOWrapper, stream).reconfigure(encoding="utf-8", errors=stream.errors)
    status = main(*sys.argv[1:4])
    for stream in (sys.stdout, sys.stderr):
        if not stream.closed:
            stream.flush()
    os._exit(status)  # a thread that a call has left behind must not keep the job
