"""The older bindings' exceptions, each of which is also some of Python's."""

from typing import Any

from .. import link
from ..errors import HTCondorException


class HTCondorEnumError(HTCondorException, ValueError, NotImplementedError): ...


class HTCondorInternalError(HTCondorException, RuntimeError, TypeError, ValueError): ...


class HTCondorIOError(HTCondorException, OSError, RuntimeError, ValueError): ...


class HTCondorLocateError(HTCondorException, OSError, RuntimeError, ValueError): ...


class HTCondorReplyError(HTCondorException, RuntimeError, ValueError): ...


class HTCondorTypeError(HTCondorException, TypeError, RuntimeError, ValueError): ...


class HTCondorValueError(HTCondorException, ValueError, RuntimeError): ...


# Tools try again after an HTCondorIOError, so only an outage is one.
_OF_KIND = {
    "invalid": HTCondorValueError,
    "refused": HTCondorReplyError,
    "down": HTCondorIOError,
    "no_pool": HTCondorLocateError,
}


def call(function: str, *arguments: object) -> Any:
    try:
        return link.call(function, *arguments)
    except HTCondorException as error:
        raise _OF_KIND[error.kind](str(error), error.kind) from None
