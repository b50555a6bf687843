"""Takes messages from the outbox to the mail server.

A message is deleted once the server has accepted it. After a crash in between it is sent once
more, with the same Message-ID.
"""

import logging
import smtplib
import ssl
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from threading import Event
from typing import NoReturn

from lull_formats.config.mail import MailSettings
from lull_formats.errors import LullError, excerpt
from lull_services.mail.outbox import Outbox, QueuedMail
from lull_services.storage.error_log import ErrorLog

_POLL_S = 0.5
_TIMEOUT_S = 30
_MESSAGES_PER_CONNECTION = 50
_LONGEST_RETRY_S = 60  # for the server as a whole
_FIRST_DEFERRAL_S, _LONGEST_DEFERRAL_S = 5, 900  # for one recipient
_MAX_DEFERRALS = 500  # about five days
_LOGIN_REQUIRED = 530  # a 5xx code, but the message may pass once the login is fixed

logger = logging.getLogger(__name__)


def deliver_forever(
    path: Path, settings: MailSettings, wakeup: Event, secure: Callable[[], None] = lambda: None
) -> NoReturn:
    errors, retry_s = ErrorLog(f"mail waits for {settings.host}:{settings.port}"), 1
    while True:
        try:
            with closing(Outbox(path, secure=secure)) as outbox:
                while True:
                    wakeup.clear()
                    deliver(outbox, settings, time.time())
                    errors.clear()
                    retry_s = 1
                    if outbox.is_empty():
                        wakeup.wait()
                    time.sleep(_POLL_S)
        except Exception as error:  # whatever it is, the mail waits
            errors.warn(error, with_traceback=not isinstance(error, OSError | LullError))
            time.sleep(retry_s)
            retry_s = min(retry_s * 2, _LONGEST_RETRY_S)


def deliver(outbox: Outbox, settings: MailSettings, now_s: float) -> None:
    """Send the messages that are due. Raise if the mail server fails for all recipients."""
    outbox.compose_due(settings.sender, now_s)
    if not (messages := outbox.messages_due(now_s, _MESSAGES_PER_CONNECTION)):
        return
    with closing(_connect(settings)) as server:
        if settings.starttls:
            server.starttls(context=_trust(settings))
        if settings.user:
            _log_in(server, settings)
        outbox.secure()  # a standby that sends one again then uses the same Message-ID
        for message in messages:
            _send(server, settings.sender, message, outbox, now_s)
            outbox.secure()
        with suppress(OSError):
            server.quit()


def _connect(settings: MailSettings) -> smtplib.SMTP:
    address = (settings.host, settings.port, settings.sender.partition("@")[2])
    if settings.implicit_tls:
        return smtplib.SMTP_SSL(*address, timeout=_TIMEOUT_S, context=_trust(settings))
    return smtplib.SMTP(*address, timeout=_TIMEOUT_S)


def _trust(settings: MailSettings) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=settings.ca_file or None)


def _log_in(server: smtplib.SMTP, settings: MailSettings) -> None:
    """Log in. Errors omit the server's reply, which might quote the password."""
    password = Path(settings.password_file).read_bytes().rstrip(b"\r\n")
    if not password.isascii():
        raise LullError("the password in SMTP_PASSWORD_FILE must be ASCII.")
    try:
        server.login(settings.user, password.decode())
    except smtplib.SMTPResponseException as error:
        cause = f"the login of {settings.user} was refused with code {error.smtp_code}"
        raise LullError(f"{cause}. Check SMTP_USER and SMTP_PASSWORD_FILE.") from None


def _send(
    server: smtplib.SMTP, sender: str, message: QueuedMail, outbox: Outbox, now_s: float
) -> None:
    try:
        server.sendmail(sender, [message.recipient], message.content)
    except smtplib.SMTPRecipientsRefused as error:
        code, reply = error.recipients[message.recipient]
        reply_text = reply.decode(errors="replace")
    except smtplib.SMTPDataError as error:
        code, reply_text = error.smtp_code, str(error.smtp_error)
    except smtplib.SMTPServerDisconnected:
        outbox.defer(message, now_s)  # send the others first, in case this message is the cause
        raise
    else:
        return outbox.delete(message)
    answer = f"{code} {excerpt(reply_text, 200)}"
    if (code >= 500 and code != _LOGIN_REQUIRED) or message.deferrals >= _MAX_DEFERRALS:
        logger.warning("mail to %s was refused, and is dropped: %s", message.recipient, answer)
        return outbox.delete(message)
    if message.deferrals == 0:
        logger.warning("mail to %s is deferred: %s", message.recipient, answer)
    wait_s = min(_FIRST_DEFERRAL_S * 2**message.deferrals, _LONGEST_DEFERRAL_S)
    return outbox.defer(message, now_s + wait_s)
