"""Builds orders as Celery messages without sending them, so that the commit can push them."""

import base64
import os
import subprocess
import sys
from itertools import count

import msgspec

from lull_events.model.orders import Order

DESKTOP, ID, BODY = "<desktop>", "<id>", "<body>"  # their values need no JSON escaping
Template = tuple[str, object, object]  # a message, and what its body has after the order


class CeleryMessages:
    def __init__(self) -> None:
        command = [sys.executable, "-P", "-m", f"{__package__}.celery_templates"]
        printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        self._templates = msgspec.json.decode(printed, type=dict[str, Template])
        self._first_part = "-".join(os.urandom(size).hex() for size in (4, 2, 2, 2))
        self._serial = count()

    def of(self, desktop: str, order: Order) -> str:
        """The order's message. It fills a template, since Celery takes a millisecond a message."""
        template, keywords, options = self._templates[str(order.__struct_config__.tag)]
        body = base64.b64encode(msgspec.json.encode(([order], keywords, options))).decode()
        task_id = f"{self._first_part}-{next(self._serial):012x}"
        return template.replace(DESKTOP, desktop).replace(ID, task_id).replace(BODY, body)
