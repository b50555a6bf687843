"""The variables with which `lull compat` leads HTCondor's Python bindings to Lull."""

import os
import sys
from collections.abc import Mapping

# Its value is the job in which `lull compat` ran, if any, a space, and the Python that has Lull.
_MARK = "LULL_COMPAT"
_STARTUP = os.path.join(os.path.dirname(os.path.dirname(__file__)), "htcondor2", "startup")


def switched_on(environ: Mapping[str, str]) -> dict[str, str]:
    """An environment in which every Python runs `htcondor2/startup/sitecustomize.py`."""
    own = switched_off(environ).get("PYTHONPATH")
    return {
        **environ,
        _MARK: f"{environ.get('LULL_JOB', '')} {sys.executable}",
        "PYTHONPATH": os.pathsep.join([_STARTUP, own]) if own else _STARTUP,
    }


def switched_off(environ: Mapping[str, str]) -> Mapping[str, str]:
    """The environment without those changes, which is what `getenv` gives a job."""
    if _MARK not in environ:
        return environ
    rest = {name: value for name, value in environ.items() if name not in (_MARK, "PYTHONPATH")}
    own = [one for one in environ.get("PYTHONPATH", "").split(os.pathsep) if one != _STARTUP]
    return rest | {"PYTHONPATH": os.pathsep.join(own)} if any(own) else rest
