"""The parts of HTCondor's bindings that Lull lacks. They can be imported, and raise when used."""

import sys
from importlib import import_module
from typing import Any, NoReturn

from .errors import HTCondorException

_ADVICE = {
    "Credd CredCheck CredType CredTypes CredStatus": "A job's URLs carry their own credentials.",
    "Startd DrainType DrainTypes VacateType VacateTypes CompletionType Claim": "Use 'lull drain'.",
    "Negotiator": "Use condor_userprio or 'lull share'.",
    "SecMan SecurityContext Token TokenRequest ping": "A pool is entered with 'lull login'.",
    "RemoteParam": "Use condor_config_val on that machine.",
    "DAGMan": "Hold, release or remove the workflow's job with Schedd.act.",
    "Placementd DaemonCommand DaemonCommands send_command send_alive set_ready_state": (
        "HTCondor's daemons do not run."
    ),
}
_ADVICE_FOR = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def refuse(what: str, advice: str) -> NoReturn:
    raise HTCondorException(f"Lull does not support {what}. {advice}")


def method(what: str, advice: str) -> Any:
    return lambda *arguments, **keywords: refuse(what, advice)


class _Unsupported(type):
    """A class, so that annotations and `isinstance` still work with it."""

    def __call__(cls, *arguments: object, **keywords: object) -> NoReturn:
        refuse(cls.__name__, _ADVICE_FOR[cls.__name__])

    def __getattr__(cls, member: str) -> NoReturn:
        if member.startswith("_"):
            raise AttributeError(member)
        cls()


def stand_in(module: str, name: str) -> Any:
    """A missing attribute of the module that HTCondor calls `module`."""
    if name == "dags" and module in sys.modules:  # `lull compat` lends it from the real package
        return import_module(f"{module}.dags")
    if name not in _ADVICE_FOR:
        raise AttributeError(f"Lull's module '{module}' has no attribute '{name}'")
    return _Unsupported(name, (), {})
