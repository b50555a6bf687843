"""python -m lull_services.scheduler FOLDER"""

import sys
from threading import Thread

from lull_events.store.log import LogDamaged
from lull_services.scheduler.io.liveness import Liveness
from lull_services.scheduler.io.service import serve
from lull_services.storage import process
from lull_services.storage.process import start_service

folder = start_service("scheduler")
process.tune()
# The keeper restarts the scheduler when this file's modification time stands still.
liveness = Liveness(folder.lock_file("scheduler").touch)
Thread(target=liveness.beat_forever, daemon=True).start()
try:
    serve(folder, liveness.note_progress)
except LogDamaged as damage:
    sys.exit(str(damage))
