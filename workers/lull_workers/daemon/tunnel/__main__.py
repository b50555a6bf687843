"""python -m lull_workers.daemon.tunnel JOB ATTEMPT TUNNEL

Calls the web service, and does what the job's user asks. It runs in the desktop's folder.
"""

import sys
from contextlib import suppress
from pathlib import Path

from lull_events.model import tunnel
from lull_events.model.tunnel import Done, Failed, Follow, Look, Run
from lull_events.store.connection import Connection
from lull_events.store.tunnel import Closed, Tunnel
from lull_formats.errors import LullError
from lull_workers.base.protocol import Key
from lull_workers.base.setup import Setup
from lull_workers.daemon.tunnel import following
from lull_workers.daemon.tunnel.watched_attempt import WatchedAttempt
from lull_workers.system import rights

_REQUEST_S = 60


def _answer(user: Tunnel, attempt: WatchedAttempt) -> Done | Failed:
    attempt.report()
    request = user.receive(_REQUEST_S)
    if not (files := attempt.journal.files()):
        return Failed("it has ended, or an older release of Lull has started it")
    if isinstance(request, Follow):
        return following.follow(user, attempt, files, request)
    if isinstance(request, Look):
        return following.show_to_page(user, attempt, files)
    if not isinstance(request, Run):
        raise Closed
    if sys.platform != "linux":
        return Failed("it runs on Windows or macOS, where only 'lull logs' can look into a job")
    from lull_workers.daemon.tunnel import running

    return running.run(user, attempt, request)


def main(key: Key, name: str) -> None:
    with Connection(Setup.read(Path.cwd()).token, timeout_s=10) as connection:
        user = Tunnel(connection, tunnel.path(*key, name))
    with user, suppress(Closed):
        rights.lower_priority()
        user.send(_answer(user, attempt := WatchedAttempt(key, user)))
        # Closing first, with input unread, could discard the last of the output.
        while True:
            user.receive(tunnel.STATE_EVERY_S)
            attempt.report()  # only sending shows that a connection is dead


if __name__ == "__main__":
    try:
        main((sys.argv[1], int(sys.argv[2])), sys.argv[3])
    except LullError as error:
        sys.exit(f"no tunnel to job {sys.argv[1]} was opened: {error}")
