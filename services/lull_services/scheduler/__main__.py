"""python -m lull_services.scheduler FOLDER"""

from threading import Thread

import msgspec

from lull_formats.config import PoolSettings
from lull_services.folder import begin_service
from lull_services.scheduler.pulse import Pulse
from lull_services.scheduler.service import serve
from lull_services.snapshots import Snapshots

folder = begin_service("scheduler")
settings = msgspec.json.decode(folder.settings_file.read_bytes(), type=PoolSettings)
# Whoever started the scheduler restarts it when this file's time stands still.
pulse = Pulse(folder.lock_file("scheduler").touch)
Thread(target=pulse.beat_forever, daemon=True).start()
serve(folder.token(), settings, Snapshots(folder.snapshots), pulse.note_progress)
