"""The ways of running a job's processes. A new way is a `Runtime`, and a line in a table below."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import cast

from lull_workers import system
from lull_workers.base.protocol import LaunchSpec
from lull_workers.runtimes.interface import Capability, Machine, Runtime

Table = Sequence[tuple[str, Callable[[LaunchSpec], object]]]

# Each row names a class of this package, and says which jobs need it. A job's runtime inherits
# from all that it needs, in this order, so each class must call `super()` in what it overrides.
LINUX: Table = (
    ("apptainer.runtime.ApptainerRuntime", lambda spec: spec.software and spec.software.is_image),
    ("pinned.PinnedRuntime", lambda spec: spec.masks),
    ("pre_and_post.PreAndPostRuntime", lambda spec: spec.pre or spec.post),
    ("isolated.runtime.IsolatedRuntime", lambda spec: spec.is_offline or spec.scratch_mounts),
    ("criu.runtime.CriuRuntime", lambda spec: spec.is_movable),
    ("self_checkpointing.SelfCheckpointingRuntime", lambda spec: spec.saves_itself),
    ("video_memory.VideoMemoryRuntime", lambda spec: spec.can_free_video_memory),
    ("plain.PlainRuntime", lambda spec: True),
)
GENERIC: Table = (
    ("generic.SelfCheckpointingRuntime", lambda spec: spec.saves_itself),
    ("generic.PlainRuntime", lambda spec: True),
)
NATIVE = LINUX if system.IS_LINUX else GENERIC


def for_job(spec: LaunchSpec, table: Table) -> type[Runtime]:
    """Imports the classes only now, so that no job pays for another's."""
    return _combine(tuple(path for path, is_needed in table if is_needed(spec)))


def is_plain(spec: LaunchSpec, table: Table) -> bool:
    """Whether the job needs nothing but the last row."""
    return not any(is_needed(spec) for _, is_needed in table[:-1])


def probe(machine: Machine, table: Table) -> Capability:
    """What all the runtimes together can do here."""
    found = Capability({}, {})
    for attributes, programs in (_load(path).probe(machine) for path, _ in table):
        found.attributes.update(attributes)
        found.programs.update(programs)
    return found


@cache
def _combine(paths: tuple[str, ...]) -> type[Runtime]:
    return cast(type[Runtime], type("JobRuntime", tuple(map(_load, paths)), {}))


def _load(path: str) -> type[Runtime]:
    module, _, name = path.rpartition(".")
    runtime: type[Runtime] = getattr(import_module(f"{__name__}.{module}"), name)
    return runtime
