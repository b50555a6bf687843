"""python -m lull_workers.submit_host.file_reader POOL [ACCOUNT] < QUESTION > REPLY

Reads an ended job's files for its page, as its user.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec

from lull_events.model.home_calls import READING_S, Declined, ReadFiles, Refused, Reply
from lull_workers.system import rights
from lull_workers.transfer import file_ends


def _reply(question: ReadFiles, account: str | None) -> Reply:
    reading = ThreadPoolExecutor(1)
    rights.lower_priority()
    if account is not None:
        from lull_workers.system.posix.accounts import become

        try:
            become(account)
        except LookupError as error:
            return Declined(f"nothing can be done as {account} there, since {error}")
    try:
        return reading.submit(file_ends.read, question.paths).result(READING_S)
    except TimeoutError:
        return Refused("The disk that has the job's files does not answer.")


if __name__ == "__main__":
    asked = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=ReadFiles)
    sys.stdout.buffer.write(msgspec.msgpack.encode(_reply(asked, next(iter(sys.argv[2:]), None))))
    sys.stdout.flush()
    os._exit(0)  # without waiting for a read that hangs
