"""python -m lull_services.scheduler FOLDER"""

from threading import Thread

from lull_services.folder import begin_service
from lull_services.scheduler.pulse import Pulse
from lull_services.scheduler.service import serve
from lull_services.snapshots import Snapshots

folder = begin_service("scheduler")
# Whoever started the scheduler restarts it when this file's time stands still.
pulse = Pulse(folder.lock_file("scheduler").touch)
Thread(target=pulse.beat_forever, daemon=True).start()
serve(folder.token(), folder.settings(), Snapshots(folder.snapshots), pulse.note_progress)
