"""Python runs this as it starts under `lull compat`. It leads HTCondor's module names to Lull.

It runs in every Python that the command starts, so it loads nothing of Lull until a program asks
for one of those names.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(_HERE)
_MODULES = {
    "htcondor2": "",
    "classad2": ".classad",
    "htcondor": ".version1",
    "classad": ".version1.classad",
}
_ON_ITS_OWN = "lull_htcondor2"  # the package's name in a Python that is not Lull's


class _Finder:
    def __init__(self, python: str) -> None:
        self.python = python
        # The Pythons of two venvs are often links to one file, and one folder may hold several.
        tests = (os.path.dirname, os.path.realpath)
        is_lulls = all(test(python) == test(sys.executable or "") for test in tests)
        self.package = "lull.htcondor2" if is_lulls else _ON_ITS_OWN

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if name in _MODULES:
            return ModuleSpec(name, self, origin=_PACKAGE)  # type: ignore[arg-type]
        if name == _ON_ITS_OWN:
            from importlib.util import spec_from_file_location

            return spec_from_file_location(name, os.path.join(_PACKAGE, "__init__.py"))
        if name in ("htcondor2.dags", "htcondor.dags"):  # which only writes files
            real = PathFinder.find_spec(name.partition(".")[0])
            return real and PathFinder.find_spec(name, real.submodule_search_locations)
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from importlib import import_module

        if sys.version_info < (3, 9):  # noqa: UP036
            raise ImportError("Lull's bindings need Python 3.9 or later")
        import_module(self.package + ".link").use_python(self.python)
        sys.modules[module.__name__] = import_module(self.package + _MODULES[module.__name__])


def _run_the_hidden_one() -> None:
    """Runs the sitecustomize module that Python would have found without this one."""
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


_job, _, _python = os.environ.get("LULL_COMPAT", "").partition(" ")
# Some tools copy their environment into their jobs. There, everything stays as it would be.
if _python and _job == os.environ.get("LULL_JOB", ""):
    sys.meta_path.insert(0, _Finder(_python))
_run_the_hidden_one()
