"""Digests of functions and values that are the same in every run of a script.

A pickle would not do: it varies with the order of sets, with line numbers, and with the random ids
that cloudpickle gives to classes.
"""

import dis
import hashlib
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from lull.executor import local_modules, pickles
from lull.executor.pickles import Classes

_ATOMS = (type(None), bool, int, float, complex, str, type(...), type(NotImplemented))
_READS_A_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME")
_HEAP_TYPE = 1 << 9  # among a class's flags: it is not built into Python
# What Python and cloudpickle note in a class by themselves, and which says nothing of its code.
_INCIDENTAL = frozenset(
    {"__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "__doc__", "_abc_impl"}
)


class Fingerprints:
    """For one function and its arguments, none of which may change meanwhile."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self._known: dict[int, tuple[object, bytes]] = {}  # with the value, to keep its id taken
        self._open: dict[int, int] = {}  # how deep each value is that is being digested
        # A value that leads back to one around it has a digest only within that outermost value.
        self._in_cycles: set[int] = set()
        self._shallowest = 0  # the least depth that the present value has led back to
        self._modules: dict[str, bytes] = {}
        self._not_imported = local_modules.not_imported()

    def of(self, value: Any) -> bytes:
        if type(value) in _ATOMS:
            text = hex(value) if type(value) is int else repr(value)
            return hashlib.sha256(text.encode(errors="surrogatepass")).digest()
        key, depth = id(value), len(self._open)
        if key in self._open:
            self._shallowest = min(self._shallowest, self._open[key])
            return self.of(f"{depth - self._open[key]} levels up")
        if key in self._known:
            self._shallowest = 0 if key in self._in_cycles else self._shallowest
            return self._known[key][1]
        digest = hashlib.sha256(type(value).__name__.encode())
        around, self._open[key], self._shallowest = self._shallowest, depth, depth
        for part in self._parts(value):
            digest.update(part)
        del self._open[key]
        self._known[key] = (value, digest.digest())
        if self._shallowest < depth:
            self._in_cycles.add(key)
        self._shallowest = min(self._shallowest, around)
        while self._in_cycles and not depth:
            del self._known[self._in_cycles.pop()]
        return digest.digest()

    def _parts(self, value: Any) -> Iterator[bytes]:
        kind = type(value)
        if kind in (bytes, bytearray):
            yield value
        elif kind in (list, tuple):
            yield from map(self.of, value)
        elif kind is dict:
            yield from (self.of(one) for pair in value.items() for one in pair)
        elif kind in (set, frozenset):
            yield from sorted(map(self.of, value))
        elif isinstance(value, ModuleType):
            yield self.of(value.__name__) + self._module(value.__name__)
        elif isinstance(value, type | FunctionType) and _is_importable(value):
            yield self.of((value.__module__, value.__qualname__)) + self._module(value.__module__)
        else:
            yield from map(self.of, self._contents(value))

    def _contents(self, value: Any) -> list[object]:
        if isinstance(value, FunctionType):
            steps = list(_instructions(value.__code__))
            names = sorted({one.argval for one in steps if one.opname in _READS_A_GLOBAL})
            used = {name: value.__globals__[name] for name in names if name in value.__globals__}
            defaults = value.__defaults__, value.__kwdefaults__
            imports = [self._module(one.argval) for one in steps if one.opname == "IMPORT_NAME"]
            return [value.__code__, defaults, value.__closure__, used, vars(value), imports]
        if isinstance(value, CodeType):
            signature = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            return [value.co_code, value.co_consts, value.co_names, signature]
        if isinstance(value, CellType):
            return [] if value == CellType() else [value.cell_contents]
        if isinstance(value, type):
            pickles.note_class(value, self._classes)
            own = {
                name: one for name, one in sorted(vars(value).items()) if name not in _INCIDENTAL
            }
            return [value.__qualname__, value.__bases__, own]
        if pickles.is_cached_by_value(value):
            return [value.__wrapped__]
        reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # the name by which a job imports it
            module = getattr(value, "__module__", None) or ""
            return [module, reduced, self._module(module)]
        return [list(one) if isinstance(one, Iterator) else one for one in reduced]

    def _module(self, name: str) -> bytes:
        """The digest of a local module's code. An installed module counts only by its name."""
        top = name.partition(".")[0]
        if top not in self._modules:
            place = local_modules.location(top) or self._not_imported.get(top)
            self._modules[top] = local_modules.code_digest(top, place) if place else b""
        return self._modules[top]


def _is_importable(thing: type | FunctionType) -> bool:
    if thing.__module__ in (None, "__main__"):
        return False
    found: object = sys.modules.get(thing.__module__)
    for name in thing.__qualname__.split("."):
        found = getattr(found, name, None)
    is_built_in = isinstance(thing, type) and not thing.__flags__ & _HEAP_TYPE
    return found is thing or is_built_in


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)
