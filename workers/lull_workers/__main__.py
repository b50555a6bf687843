"""python -m lull_workers FOLDER"""

import fcntl
import logging
import os
import sys
from pathlib import Path

from lull_workers.loop import Worker
from lull_workers.setup import Setup

logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
logging.getLogger("lull_workers").setLevel(logging.INFO)
folder = Path(sys.argv[1]).resolve()
os.chdir(folder)
try:  # the descriptor stays open, and so locked, for as long as the process lives
    fcntl.flock(os.open("worker.lock", os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    sys.exit(f"Another worker is already running in {folder}.")
sys.setswitchinterval(0.001)  # how long another thread may keep the owner's input waiting
Worker(folder, Setup.read(folder)).run()
os._exit(0)  # Celery's thread cannot be joined while Redis is away
