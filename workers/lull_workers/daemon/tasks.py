"""The Celery worker. Its tasks only hand orders to the main loop, so none of them takes long."""

import os
import socket
from collections.abc import Callable
from typing import Any, get_args
from urllib.parse import quote

import msgspec
import redis
from celery import Celery
from celery.worker.consumer import Consumer
from kombu import Queue
from kombu.transport import redis as kombu_redis

from lull_events.model import keys
from lull_events.model.access import Token
from lull_events.model.orders import Order
from lull_events.store import servers
from lull_events.store.connection import Connection, tls_context
from lull_formats.errors import LullError


class _TlsConnection(redis.Connection):
    """Uses the TLS context of Lull's own client, and the server that it finds.

    redis-py's context would also trust the system's authorities, and from Python 3.13 on it refuses
    certificates that the client accepts.
    """

    def __init__(self, token: Token, **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self._token = token

    def _connect(self) -> socket.socket:
        if servers.known_to(self._token):
            self.host = self._active_server()
        with super()._connect() as plain:  # type: ignore[no-untyped-call]
            trust = tls_context(servers.authority_of(self._token))
            sock = trust.wrap_socket(plain, server_hostname=self.host)
        servers.learn(self._token, sock.getpeercert())
        if servers.has_standby(self._token):
            servers.notice_silence(sock)
        return sock

    def _active_server(self) -> str:
        try:
            with Connection(self._token) as connection:
                connection.call("PING")
                return connection.host
        except LullError as error:
            raise redis.ConnectionError(str(error)) from None


class _Channel(kombu_redis.Channel):
    connection_class_ssl = _TlsConnection


class Transport(kombu_redis.Transport):
    Channel = _Channel


class LeanConsumer(Consumer):
    """Reconnects quickly, and never talks to other workers, which the ACL forbids."""

    def __init__(self, *args: Any, **options: Any) -> None:
        options.update(without_mingle=True, without_gossip=True, without_heartbeat=True)
        super().__init__(*args, **options)

    def connect(self) -> Any:
        """Connects without Kombu's periodic timers, since this worker has no bindings to renew."""
        conn: Any = super().connect()
        for name in ("_binding_expiry_tref", "_subclient_health_tref"):
            if timer := getattr(conn.transport.cycle, name, None):
                timer.cancel()
        return conn

    def ensure_connected(self, conn: Any) -> Any:
        conn.ensure_connection(self._tell_of, interval_start=0.2, interval_step=0.2, interval_max=1)
        self.first_connection_attempt = False
        self.app.conf.lull_on_connection("")
        return conn

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        self._tell_of(exc)
        super().on_connection_error_after_connected(exc)

    def _tell_of(self, error: Exception, *_: object) -> None:
        self.app.conf.lull_on_connection(str(error) or type(error).__name__)


def consume_forever(
    token: Token, deliver: Callable[[Order], None], on_connection: Callable[[str], None]
) -> None:
    """`on_connection` is given each error of the connection, and "" whenever one is made."""
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]  # they would beat the settings below
    queue = keys.orders(token.principal.name)
    login = f"{quote(str(token.principal), safe='')}:{quote(token.secret, safe='')}"
    app = Celery("lull", broker=f"redis://{login}@{token.host}:{token.port}/0")
    app.conf.update(
        broker_transport=f"{__name__}:{Transport.__name__}",
        broker_use_ssl={"token": token} if token.authority else False,
        lull_on_connection=on_connection,
        worker_pool="solo",
        worker_consumer=f"{__name__}:{LeanConsumer.__name__}",
        worker_enable_remote_control=False,
        task_ignore_result=True,
        task_default_queue=queue,
        task_queues=[Queue(queue, no_declare=True)],
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        broker_transport_options={
            "ack_emulation": False,
            "priority_steps": [0],
            "health_check_interval": 3,
            "polling_interval": 6,  # how long BRPOP blocks: past the next heartbeat's answer
            "unacked_restore_interval": 3600,  # nothing is unacknowledged, and no secret expires
            "reauth_check_interval": 3600,
            "socket_timeout": 8,
            "socket_connect_timeout": 3,
        },
    )

    def take_order(order: dict[str, Any]) -> None:
        deliver(msgspec.convert(order, Order))

    for kind in get_args(Order):
        app.task(name=kind.__struct_config__.tag)(take_order)
    app.WorkController(concurrency=1).start()
