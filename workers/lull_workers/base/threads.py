"""Threads without which a worker must not go on."""

import os
import threading
from collections.abc import Callable


def start_essential(work: Callable[[], None]) -> None:
    """Runs `work` in a thread. If it ends, the worker exits and is restarted; jobs go on."""

    def run() -> None:
        try:
            work()
        except BaseException:
            import logging  # the tray icon does without it

            logging.getLogger(__name__).exception("a thread of the worker has failed")
        finally:  # also if that import fails, as when no file can be opened
            os._exit(1)

    threading.Thread(target=run, daemon=True).start()
