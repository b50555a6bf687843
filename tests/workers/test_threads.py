"""A process does not go on without an essential thread."""

import subprocess
import sys

import pytest

FAILS = """
import resource, threading
from lull_workers.base.threads import start_essential
def work():
    {before}
    raise RuntimeError("the cause")
start_essential(work)
for thread in set(threading.enumerate()) - {{threading.main_thread()}}:
    thread.join()
"""


@pytest.mark.parametrize("before", ["pass", "resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))"])
def test_the_process_ends_even_if_it_can_open_no_file(before):
    command = [sys.executable, "-c", FAILS.format(before=before)]
    assert subprocess.run(command, timeout=60).returncode == 1
