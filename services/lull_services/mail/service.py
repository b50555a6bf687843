"""Sets up mail: the projection that fills the outbox, and the thread that empties it."""

from functools import partial
from threading import Event, Thread

from lull_services.mail import outbox
from lull_services.mail.collector import Collector
from lull_services.mail.smtp_sender import deliver_forever
from lull_services.storage.folder import ServerFolder
from lull_services.storage.sqlite import discard

_COPIED_AT_ONCE_BYTES = 4 * 2**20


def _secure(folder: ServerFolder) -> None:
    if folder.standing.exists():
        from lull_services.storage.standby import copies

        copies.secure_outbox(folder)


def start(folder: ServerFolder) -> Collector | None:
    """Start the sender, and return the projection to run. None if mail is not configured."""
    if not (settings := folder.settings().mail):
        discard(folder.outbox)  # or a later mail server would get all that came between
        return None
    outbox.discard_if_damaged(folder.outbox)
    wakeup = Event()
    configured_s = folder.settings_file.stat().st_mtime
    secure = partial(_secure, folder)

    def on_notices() -> None:
        wakeup.set()
        # A standby would collect them again, but without the ends of the jobs' error files.
        if folder.outbox.stat().st_size < _COPIED_AT_ONCE_BYTES:
            secure()

    sending = (folder.outbox, settings, wakeup, secure)
    Thread(target=deliver_forever, args=sending, daemon=True).start()
    return Collector(folder.outbox, settings.domain, configured_s, on_notices)
