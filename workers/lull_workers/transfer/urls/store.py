"""What the schemes have in common."""

import errno
import os
import shutil
import ssl
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, BinaryIO

from fsspec.callbacks import Callback

from lull_formats.errors import LullError

CHUNK = 2**18
CUT_OFF = "the connection was cut off"
_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)
_PASSING_NUMBERS = (errno.EIO, errno.ESTALE, errno.EAGAIN, errno.ETIMEDOUT)  # of a network disk


class Failure(LullError):
    """Why a transfer failed. The words are Lull's own, since a library's may quote a secret."""

    def __init__(self, cause: str, number: int = 0, is_passing: bool = False) -> None:
        super().__init__(cause)
        self.number = number  # an HTTP status, or an errno
        self.is_passing = is_passing
        self.wait_s = 0.0  # that the server has asked for

    @classmethod
    def of_status(cls, status: int, detail: str) -> "Failure":
        cause = f"the server answered {status} {detail}".rstrip()
        return cls(cause, status, status in _PASSING_STATUSES)

    @classmethod
    def of_file(cls, error: OSError) -> "Failure":
        number = error.errno or 0
        return cls(error.strerror or type(error).__name__, number, number in _PASSING_NUMBERS)


class TooLarge(Failure):
    """A download exceeds the job's own limit."""


class Progress(Callback):  # type: ignore[misc]  # fsspec has no types
    """Counts the bytes that have moved, which shows that a transfer is alive."""

    value: int


class Draft:
    """A download's file. It outlasts a failed try, so that the next can go on where that ended."""

    def __init__(self, file: BinaryIO, folder: str, most: int | None) -> None:
        self._file, self._folder, self._most = file, folder, most
        self.version = ""  # the server's name for what the file holds the start of, if it has one
        self.unconfirmed_size: int | None = None  # of the last answer that had no marked end
        self._expected: int | None = None

    @property
    def size(self) -> int:
        return self._file.tell()

    @property
    def can_resume(self) -> bool:
        return bool(self.version) and 0 < self.size < (self._expected or 0)

    def restart(self, size: int | None, version: str = "") -> None:
        self._file.seek(0)
        self._file.truncate()
        self._expected, self.version = size, version
        self._check_limit(size or 0)
        if size and size > (free := shutil.disk_usage(self._folder).free):
            cause = f"it has {size // 2**20:,} MB, and the desktop has {free // 2**20:,} MB free"
            raise Failure(f"{cause}. Set request_disk", errno.ENOSPC)

    def write(self, data: bytes) -> int:
        self._check_limit(self.size + len(data))
        try:
            return self._file.write(data)
        except OSError as error:
            raise Failure.of_file(error) from None

    def check_whole(self) -> None:
        if self._expected not in (None, self.size):
            raise Failure(f"{self.size:,} of {self._expected:,} bytes arrived", is_passing=True)

    def _check_limit(self, size: int) -> None:
        if self._most is not None and size > self._most:
            raise TooLarge("the inputs exceed max_transfer_input_mb")


class Store(ABC):
    """One scheme. Only `prepare` runs with the worker's rights."""

    def __init__(self, variables: Mapping[str, str], folder: str) -> None:
        self.variables, self.folder = variables, folder

    async def prepare(self) -> None:  # noqa: B027
        """Loads what the libraries load late, since the user may not be able to read that."""

    @abstractmethod
    async def get(self, url: str, draft: Draft, progress: Progress) -> None: ...

    @abstractmethod
    async def put(self, path: str, url: str, progress: Progress) -> None: ...

    @abstractmethod
    async def remove(self, url: str) -> None:
        """Deletes a file, if it is there."""

    def remove_folder(self, url: str) -> None:  # noqa: B027
        """Deletes a folder with all that is left in it, if the scheme has folders."""

    @abstractmethod
    def failure_of(self, error: Exception) -> Failure: ...

    async def close(self) -> None:  # noqa: B027
        """Ends its connections, if it has any."""

    def authorities(self, *variables: str) -> tuple[ssl.SSLContext, str | None]:
        """The certificates to trust, and their file if the job names one of its own."""
        name = next((name for name in variables if name in self.variables), None)
        path = os.path.join(self.folder, self.variables[name]) if name else None
        try:
            return ssl.create_default_context(cafile=path), path
        except OSError as error:
            why = "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise Failure(f"the job's {name} cannot be used: {why}") from None


def network_failure(error: BaseException) -> Failure:
    """Names the innermost cause of an error, whichever library has wrapped it."""
    chain: list[Any] = [error]
    while (inner := chain[-1].__cause__ or chain[-1].__context__) and inner not in chain:
        chain.append(inner)
    for one in reversed(chain):
        if isinstance(one, ssl.SSLCertVerificationError):
            why = getattr(one, "verify_message", "") or "unknown"
            advice = "Name its authority with SSL_CERT_FILE in the job's environment"
            return Failure(f"the server's certificate is not trusted ({why.rstrip('.')}). {advice}")
        if isinstance(one, ssl.SSLError) and one.reason == "WRONG_VERSION_NUMBER":
            return Failure("the server does not speak TLS")
        if isinstance(one, OSError) and one.errno and not isinstance(one, ssl.SSLError):
            cause = os.strerror(one.errno) if one.errno in errno.errorcode else one.strerror
            return Failure(cause or CUT_OFF, max(one.errno, 0), is_passing=True)
    return Failure(CUT_OFF, is_passing=True)
