"""Orders as Celery messages, made but not sent, so that the fenced script can push them."""

import base64
from functools import cache
from typing import Any
from uuid import uuid4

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
        self._sample = cache(self._make_sample)

    def of(self, desktop: str, order: Order) -> str:
        """Celery makes a sample of each kind, which is copied: making one takes a millisecond."""
        sample, keywords, options = self._sample(desktop, str(order.__struct_config__.tag))
        body = msgspec.json.encode(([order], keywords, options))
        task_id = str(uuid4())
        message = {
            "body": base64.b64encode(body).decode(),
            "headers": sample["headers"] | {"id": task_id, "root_id": task_id},
            "properties": sample["properties"]
            | {"correlation_id": task_id, "delivery_tag": task_id},
        }
        return msgspec.json.encode(sample | message).decode()

    def _make_sample(self, desktop: str, task: str) -> tuple[dict[str, Any], object, object]:
        self._app.send_task(
            task,
            argsrepr="(order,)",  # Celery logs this, and an order holds the job's environment
            queue=keys.orders(desktop),
            producer=self._producer,
            declare=[],
            ignore_result=True,
        )
        sample = json.loads(self._channel.kept)
        _, keywords, options = json.loads(base64.b64decode(sample["body"]))
        return sample, keywords, options
