"""python -m lull.rerun_helper POOL [ACCOUNT] < QUESTION > REPLY

Reruns a cluster's failures for a page. The jobs' home starts it, and it works as their user.
"""

import os
import sys
import threading
from importlib import import_module

import msgspec

from lull.client import descriptions
from lull.client.session import Session
from lull.client.submitted import digest_of
from lull.client.user_folder import UserFolder
from lull.submit import rerun
from lull.workflow_runner import startup
from lull_events.model.home_calls import (
    RERUNNING_S,
    Declined,
    Refused,
    Reply,
    RerunFailures,
    Resubmitted,
)
from lull_formats.errors import LullError

_MOST_WARNINGS, _LONGEST_TEXT = 10, 2000
_NEEDED_LATER = ("cryptography.hazmat.primitives.ciphers.aead", "lull_formats.submit.rerun_reader")


def _rerun(pool: str, question: RerunFailures) -> Resubmitted:
    said: list[str] = []
    session, number = Session(UserFolder.default().token(pool), said.append), question.cluster
    packed = descriptions.fetch(session, number)
    if packed and question.description_digest not in (None, digest_of(packed)):
        raise LullError(f"the pool's description of cluster {number} is not the one submitted.")
    new, earlier = rerun.rerun_unattended(session, number, question.memory_mb, packed)
    warnings = [text[:_LONGEST_TEXT] for text in said if text.startswith("warning: ")]
    return Resubmitted(new.id, len(earlier), warnings[:_MOST_WARNINGS])


def _reply(question: RerunFailures, pool: str, account: str | None = None) -> Reply:
    if account is not None:
        for name in _NEEDED_LATER:
            import_module(name)
        try:
            imposed = startup.take_account(account)
        except LookupError as error:
            return Declined(f"nothing can be done as {account} there, since {error}")
        os.environ.clear()  # it is the worker's
        os.environ.update(imposed)
    try:
        return _rerun(pool, question)
    except rerun.WrongMachine as error:
        return Declined(str(error))
    except (LullError, OSError) as error:
        return Refused(str(error)[:_LONGEST_TEXT].encode(errors="replace").decode())


def main(*words: str) -> None:
    questions, replies = startup.take_streams()
    limit = threading.Timer(RERUNNING_S, os._exit, [1])
    limit.daemon = True
    limit.start()
    with replies:
        question = msgspec.msgpack.decode(questions.read(), type=RerunFailures)
        replies.write(msgspec.msgpack.encode(_reply(question, *words)))


if __name__ == "__main__":
    main(*sys.argv[1:])
