import subprocess
import sys

import pytest

RESTARTING = """
import os, signal, sys
from lull_workers.system import signals

if os.environ.get("HAS_RESTARTED"):
    signal.raise_signal(signal.Signals[sys.argv[1]])
    sys.exit(7)
os.environ["HAS_RESTARTED"] = "yes"
signals.on_signal("reconfigure", lambda: None)
signals.on_signal("restart", signals.restart)
signals.restart()
"""


@pytest.mark.parametrize("name", ["SIGHUP", "SIGUSR1"])
def test_a_request_that_comes_during_a_restart_does_not_kill_the_worker(name):
    assert subprocess.run([sys.executable, "-c", RESTARTING, name]).returncode == 7
