"""Waits for workflows' chores and pages' calls. Their code is imported when the first one comes."""

import time
from typing import NoReturn

from lull_events.model import keys
from lull_events.model.access import Token
from lull_events.store.connection import Connection
from lull_formats.errors import LullError
from lull_workers.submit_host.hosts import Host

_WAIT_S = 15


def do_chores_forever(token: Token, filesystem: str, as_their_users: bool, host: Host) -> NoReturn:
    lists = [keys.chores(token.principal.name), keys.home_wanted(filesystem)]
    do_forever(token, lists, keys.home_calls(filesystem), filesystem, as_their_users, host)


def do_forever(
    token: Token, lists: list[str], calls: str, filesystem: str, as_their_users: bool, host: Host
) -> NoReturn:
    connection, dispatcher, call_taker = Connection(token, timeout_s=10), None, None
    while True:
        try:
            taken = connection.call("BRPOP", *lists, calls, _WAIT_S, block_s=_WAIT_S)
        except LullError:
            time.sleep(0.5)  # the report sender logs the outage
            continue
        if taken and taken[0] == calls.encode():
            from lull_workers.submit_host.calls import CallTaker

            call_taker = call_taker or CallTaker(token, as_their_users, host)
            call_taker.take(taken[1])
        elif taken:
            from lull_workers.submit_host.workflow_dispatcher import WorkflowDispatcher

            dispatcher = dispatcher or WorkflowDispatcher(token, filesystem, as_their_users, host)
            dispatcher.take(taken[1])
