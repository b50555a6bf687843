"""python -m lull_services.projections FOLDER"""

from pathlib import Path
from threading import Thread
from typing import Any

from lull_services.projections.accounting import Accounting
from lull_services.projections.activity import Activity
from lull_services.projections.archiver import archive_forever
from lull_services.projections.eraser import erase_forever
from lull_services.projections.file_cleanup import FileCleanup
from lull_services.projections.history import History
from lull_services.projections.job_logs import JobLogs
from lull_services.projections.pbs_files import PbsFiles
from lull_services.projections.pinning import Pinning
from lull_services.projections.queue import QueueView
from lull_services.projections.statistics import Statistics
from lull_services.projections.workflows import Workflows
from lull_services.storage import epoch, process
from lull_services.storage.follower import Projection, follow_all_forever
from lull_services.storage.process import start_service
from lull_services.storage.snapshots import Snapshots

folder = start_service("projections")
process.tune()
projections: list[Projection[Any]] = [
    QueueView(),
    History(folder.history),
    Accounting(folder.accounting),
    Statistics(folder.statistics),
    Activity(folder.activity),
    Pinning(folder.pinning),
    Workflows(folder.workflows),
    JobLogs(),
    FileCleanup(folder.files, folder.checkpoints),
]
if folder.settings().mail or folder.outbox.exists():
    from lull_services.mail import service as mail  # which takes 4 MB

    projections += filter(None, [mail.start(folder)])
Thread(target=archive_forever, args=(folder.token(), Snapshots.of(folder)), daemon=True).start()
Thread(target=erase_forever, args=(folder,), daemon=True).start()
pbs_folder = Path(folder.settings().pbs_folder or folder.path / "accounting")
pbs_files = PbsFiles(folder.accounting, pbs_folder, folder.token().pool, epoch.read(folder))
Thread(target=pbs_files.write_forever, daemon=True).start()
follow_all_forever(projections, folder)
