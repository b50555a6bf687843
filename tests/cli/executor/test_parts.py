"""The parts of the executor that need no pool."""

import os
import subprocess
import sys
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lull.executor import batches, local_modules, pickles, runner
from lull.executor.fingerprints import Fingerprints
from lull_formats.errors import InputError


@given(st.integers(1, 10**6), st.integers(1, 500))
def test_every_call_gets_a_job_and_every_slot_gets_several(calls, slots):
    sizes = list(batches.sizes(calls, slots))
    assert sum(sizes) == calls and sizes == sorted(sizes, reverse=True)
    assert min(calls, 4 * slots) <= len(sizes) <= 16 * slots


def test_an_outcome_that_is_cut_off_or_damaged_is_not_read(tmp_path):
    with (path := tmp_path / "results").open("wb") as file:
        runner._write(file, 0, runner.VALUE, b"first")
        first_ends = file.tell()
        runner._write(file, 1, runner.ERROR, b"second")
    whole = path.read_bytes()
    cut = [whole[:end] for end in range(first_ends, len(whole))]
    for content in (*cut, whole[:-1] + b"!", whole[:first_ends] + bytes(100)):
        path.write_bytes(content)
        with path.open("rb") as file:
            assert list(runner.read_outcomes(file)) == [(0, runner.VALUE, b"first")]
            assert file.tell() == first_ends


SCRIPT = """
import abc, collections, dataclasses, datetime, enum, functools, logging, pathlib, re, typing
import numpy, pandas
from lull.executor.fingerprints import Fingerprints

class Colour(enum.Enum):
    RED = 1

@dataclasses.dataclass(frozen=True)
class Point:
    x: typing.Optional[int] = 2

class Model(abc.ABC):
    @property
    def size(self): return 3
    @classmethod
    def make(cls): return super().__new__(cls)

Pair = collections.namedtuple("Pair", "a b")
NAMES, LOG = {"a", "b", "c", 4}, logging.getLogger("fit")

def helper(n): return helper(n - 1) if n in {"x", "y", "z"} else 5
def fit(n, scale=6):
    LOG.info(NAMES)
    return [helper(n) for _ in Colour], Model.make().size, numpy.sqrt

values = [Point(), Pair(7, pathlib.Path()), numpy.arange(8), pandas.DataFrame({"a": [9]})]
values += [re.compile("a"), datetime.date.min, collections.defaultdict(list), len, type(None)]
print(Fingerprints({}).of((functools.partial(fit, 10), values)).hex())
"""


def test_a_fingerprint_changes_with_what_a_call_does_and_with_nothing_else():
    # One process tries all the changes, since the imports are slow.
    changes = [(f"{n}", f"{n + 20}") for n in (2, 3, 4, 5, 6, 7, 8, 9, 10)] + [("= 1\n", "= 0\n")]
    changed = [SCRIPT.replace(old, new) for old, new in changes]

    def fingerprints(seed, *scripts):
        code = f"for text in {scripts!r}: exec(text, globals())"
        environ = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "-c", code], env=environ).split()

    first, *others = fingerprints("1", SCRIPT, *changed)
    assert fingerprints("2", f"\n# A comment\n{SCRIPT}") == [first]
    assert len({first, *others}) == 1 + len(changes)


def test_a_fingerprint_covers_all_of_a_cycle_from_wherever_it_is_entered():
    def of_inner(label):
        outer = [label, inner := []]
        inner.append(outer)
        (fingerprints := Fingerprints({})).of(outer)
        return fingerprints.of(inner)

    assert of_inner("a") == of_inner("a") != of_inner("b")
    assert len({Fingerprints({}).of(one) for one in (1, 1.0, True, "1", b"1", [1], (1,))}) == 7


@pytest.fixture
def project(tmp_path, monkeypatch):
    files = {
        "direct.py": "import os, indirect as other",
        "indirect.py": "",
        "unrelated.py": "",
        "space/part.py": "",
        "space/data.csv": "",
        "pack/__init__.py": "",
        "pack/small.csv": "",
        "pack/.env": "",
        "pack/large.csv": "x" * (local_modules.LARGEST_DATA_BYTES + 1),
        "pack/env/pyvenv.cfg": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def late_imports():
    def function():
        import direct
        import pack
        from space.part import name

        return direct, pack, name

    return local_modules.with_imports({}, [pickles.for_job(function, {})])


def test_only_the_modules_that_a_function_needs_are_packed(project):
    found = {name: place for name, place in late_imports().items() if str(project) in place}
    names = zipfile.ZipFile(local_modules.packed(found, project)).namelist()
    expected = ["direct.py", "indirect.py", "pack/__init__.py", "pack/small.csv", "space/part.py"]
    assert names == expected


def test_too_much_code_is_refused(project, monkeypatch):
    monkeypatch.setattr(local_modules, "MOST_BYTES", 10)
    with pytest.raises(InputError, match=r"such as .*direct\.py"):
        local_modules.packed({"direct": str(project / "direct.py")}, project)


def test_data_that_is_too_large_to_go_along_is_named(project):
    assert local_modules.left_out({"pack": str(project / "pack")}) == [project / "pack/large.csv"]
