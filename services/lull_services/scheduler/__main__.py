"""python -m lull_services.scheduler FOLDER"""

import msgspec

from lull_formats.config import PoolSettings
from lull_services.folder import begin_service
from lull_services.scheduler.service import serve
from lull_services.snapshots import Snapshots

folder = begin_service("scheduler")
settings = msgspec.json.decode(folder.settings_file.read_bytes(), type=PoolSettings)
# Whoever started the scheduler restarts it when this file's time stands still.
serve(folder.token(), settings, Snapshots(folder.snapshots), folder.lock_file("scheduler").touch)
