"""What the worker does after its system has failed to sleep."""

import queue
import threading
from types import SimpleNamespace

from lull_formats.config import DesktopSettings
from lull_workers.daemon import sleeper
from tests.formats.config.test_sharing import read
from tests.waiting import wait_until
from tests.workers.core.test_sleep import ALWAYS, desktop
from tests.workers.core.test_worker_state import at


def test_new_settings_end_the_wait_after_a_failure(tmp_path, monkeypatch):
    def fail(state):
        raise OSError("a device is busy")

    def configure(text):
        setup.settings = DesktopSettings.of(read(tmp_path, text))
        worker.tick()

    setup, asked = SimpleNamespace(joined=None), queue.SimpleQueue()
    loop = SimpleNamespace(setup=lambda: setup, now=lambda: at(3600), perform=lambda actions: None)
    loop.result_of, loop.soon = lambda work: work(), asked.put
    worker = sleeper.Sleeper(loop, desktop(tmp_path, ALWAYS)[0], read_gpus=lambda: None)
    worker._obstacle = worker._find_inability = lambda *_: ""
    monkeypatch.setattr(sleeper.power, "sleep", fail)
    configure(ALWAYS)
    worker._sleep(setup.settings.sleep, "S3")
    assert worker.core.obstacle.endswith("within an hour: a device is busy")

    configure(ALWAYS + "HIBERNATE_CHECK_INTERVAL = 100000")  # so its thread then rests
    threading.Thread(target=worker.run_forever, daemon=True).start()
    wait_until(lambda: not asked.empty())
