"""Which process counts as a pool's service."""

import os
import signal
import sys

from lull.admin.pool import processes
from lull.admin.pool.layout import KEEPER, Folders
from tests.waiting import wait_until

# Its child is as a service is between its fork and its exec.
FORKS = """
import os, signal
if not os.fork():
    os.setsid()
    print(os.getpid(), flush=True)
signal.pause()
"""


def test_a_child_that_has_yet_to_start_its_program_is_not_taken_for_the_keeper(tmp_path):
    folders = Folders(tmp_path)
    with processes.start(folders, KEEPER, [sys.executable, "-c", FORKS]) as keeper:
        child = int(wait_until(folders.log(KEEPER).read_text))
        try:
            assert processes.running(folders)[KEEPER].pid == keeper.pid
        finally:
            os.kill(child, signal.SIGKILL)
            keeper.kill()
