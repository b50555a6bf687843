"""Orders as Celery messages, made but not sent, so that the fenced script can push them."""

from typing import Any

import msgspec
from celery import Celery
from kombu import Connection, Producer
from kombu.transport import virtual
from kombu.utils import json

from lull_events import keys
from lull_events.orders import Order


class _KeepingChannel(virtual.Channel):
    kept = ""

    def _put(self, queue: str, message: Any, **options: Any) -> None:
        self.kept = json.dumps(message)


class _KeepingTransport(virtual.Transport):
    Channel = _KeepingChannel


class CeleryMessages:
    def __init__(self) -> None:
        self._app = Celery("lull", set_as_current=False)
        self._app.conf.task_ignore_result = True
        self._connection = Connection(transport=_KeepingTransport)
        self._channel: Any = self._connection.channel()
        self._producer = Producer(self._channel, auto_declare=False)

    def of(self, desktop: str, order: Order) -> str:
        self._app.send_task(
            str(order.__struct_config__.tag),
            args=[msgspec.to_builtins(order)],
            argsrepr="(order,)",  # Celery logs this, and an order holds the job's environment
            queue=keys.orders(desktop),
            producer=self._producer,
            declare=[],
            ignore_result=True,
        )
        return str(self._channel.kept)
