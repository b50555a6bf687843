"""The helper of a program whose Python lacks Lull. It answers calls until its input ends."""

import os
import pickle
import sys
import tempfile
import traceback
from contextlib import suppress
from typing import BinaryIO

from lull.htcondor2.engine import answer
from lull.htcondor2.link import PICKLE_PROTOCOL


def serve(calls: BinaryIO, replies: BinaryIO) -> None:
    while True:
        function, arguments, folder, environ = pickle.load(calls)
        try:
            _follow_caller(folder, environ)
            reply = answer(function, arguments)
        except Exception:
            reply = "refused", f"Lull's helper has failed.\n{traceback.format_exc()}"
        replies.write(pickle.dumps(reply, PICKLE_PROTOCOL))
        replies.flush()


def _follow_caller(folder: str | None, environ: dict[str, str]) -> None:
    if folder:
        os.chdir(folder)
    else:  # the caller's has been deleted, so no relative path may resolve here either
        with tempfile.TemporaryDirectory() as gone:
            os.chdir(gone)
    if os.environ != environ:
        os.environ.clear()
        os.environ.update(environ)


if __name__ == "__main__":
    # The pipes get descriptors of their own, so that no command of a description can use them.
    pipes = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(2 if sys.stderr else 0, 1)
    caller_gone = suppress(EOFError, pickle.UnpicklingError, BrokenPipeError)
    with caller_gone, open(pipes[0], "rb") as calls, open(pipes[1], "wb") as replies:
        serve(calls, replies)
