"""python -m lull_services.projections FOLDER"""

from threading import Thread

from lull_services.folder import begin_service
from lull_services.mail import service as mail
from lull_services.projections.follower import follow_forever
from lull_services.projections.history import History
from lull_services.projections.job_logs import JobLogs
from lull_services.projections.queue import QueueView
from lull_services.snapshots import Snapshots

folder = begin_service("projections")
shared = (folder.token(), Snapshots(folder.snapshots))
for projection in (History(folder.history), JobLogs()):
    Thread(target=follow_forever, args=(projection, *shared), daemon=True).start()
mail.start(folder)
follow_forever(QueueView(), *shared)
