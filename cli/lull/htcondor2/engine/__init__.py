"""What the bindings ask of Lull. Arguments and results are of Python's own types."""

from collections.abc import Sequence
from importlib import import_module

from lull.client.session import Refused
from lull.client.user_folder import NoPool
from lull_events.store.connection import PoolDown
from lull_formats.errors import InputError, LullError


def answer(function: str, arguments: Sequence[object]) -> tuple[str | None, object]:
    """None and the result, or else the kind of the failure and its message."""
    module, name = function.split(".")
    try:
        return None, getattr(import_module(f"{__name__}.{module}"), name)(*arguments)
    except NoPool as error:
        return "no_pool", str(error)
    except PoolDown as error:
        return "down", str(error)
    except (LullError, OSError) as error:
        is_invalid = isinstance(error, Refused) and error.problem == "invalid"
        return "invalid" if is_invalid or isinstance(error, InputError) else "refused", str(error)
