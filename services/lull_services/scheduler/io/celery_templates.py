"""python -m lull_services.scheduler.io.celery_templates

Has Celery build a message for each kind of order, and prints them. It is a program of its own,
since Celery would otherwise be over a third of the scheduler's memory.
"""

import base64
import sys
from typing import Any, get_args

import msgspec
from celery import Celery
from kombu import Connection, Producer
from kombu.transport import virtual
from kombu.utils import json

from lull_events.model import keys
from lull_events.model.orders import Order
from lull_services.scheduler.io.celery_messages import BODY, DESKTOP, ID, Template


class _CapturingChannel(virtual.Channel):
    captured = ""

    def _put(self, queue: str, message: Any, **options: Any) -> None:
        self.captured = json.dumps(message)


class _CapturingTransport(virtual.Transport):
    Channel = _CapturingChannel


def _template(app: Celery, channel: Any, task: str) -> Template:
    app.send_task(
        task,
        argsrepr="(order,)",  # Celery logs this, and an order holds the job's environment
        task_id=ID,
        queue=keys.orders(DESKTOP),
        producer=Producer(channel, auto_declare=False),
        declare=[],
        ignore_result=True,
    )
    template = json.loads(channel.captured)
    _, keywords, options = json.loads(base64.b64decode(template["body"]))
    template["body"], template["properties"]["delivery_tag"] = BODY, ID
    return msgspec.json.encode(template).decode(), keywords, options


def main() -> None:
    app = Celery("lull", set_as_current=False)
    app.conf.task_ignore_result = True
    connection = Connection(transport=_CapturingTransport)
    tasks = (str(order.__struct_config__.tag) for order in get_args(Order))
    templates = {task: _template(app, connection.channel(), task) for task in tasks}
    sys.stdout.buffer.write(msgspec.json.encode(templates))


if __name__ == "__main__":
    main()
