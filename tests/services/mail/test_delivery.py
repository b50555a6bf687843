"""Mail from a desktop's report to a real mail server, stepped by the test."""

import smtplib
import ssl
import time

import pytest
from msgspec.structs import replace

from lull_events.model import keys, requests
from lull_formats.classad import quote
from lull_formats.config import PoolSettings
from lull_formats.config.mail import MailSettings
from lull_formats.errors import LullError
from lull_services.mail.collector import Collector
from lull_services.mail.outbox import Outbox, discard
from lull_services.mail.smtp_sender import deliver
from tests.mail_server import MailServer


class MailSetup:
    def __init__(self, server, folder):
        self.server, self.smtp, self.path = server, MailServer(), folder / "mail.sqlite"
        self.settings = MailSettings("127.0.0.1", self.smtp.port, "lull@x.test", "x.test")
        self.now_s = time.time() + 600
        server.settings = PoolSettings(mail=self.settings)
        server.restart()
        server.join()

    def fail(self, stderr="", **attributes):
        self.server.submit(JobNotification="3", **attributes)
        job = f"{self.server.state.last_cluster}.0"
        self.server.send("desktop:desk", requests.Ended(job, 1, requests.Exited(3), stderr=stderr))

    def turn(self, configured_s=0, **settings):
        """Everything is opened afresh, as after a crash."""
        self.now_s += 10
        self.server.follow(Collector(self.path, "x.test", configured_s, lambda: None))
        deliver(Outbox(self.path), replace(self.settings, **settings), self.now_s)
        return self.smtp.messages


@pytest.fixture
def mailer(server, tmp_path):
    made = MailSetup(server, tmp_path)
    yield made
    made.smtp.stop()


def test_a_mail_says_what_failed_and_only_the_server_sees_the_stderr(mailer):
    mailer.smtp.start()
    mailer.fail("no such mesh\n", Args='"-n 5"', EmailAttributes='"ExitCode,Mesh"', Mesh='"fine"')
    redis = mailer.server.redis
    key = keys.stderr("1.0", 1)
    assert redis.raw.ttl(key) > 0
    streams = (keys.LOG, keys.feed("user:ada"), keys.feed("desktop:desk"))
    assert not any("such mesh" in str(redis.raw.xrange(stream)) for stream in streams)
    for member in ("user:ada", "admin:root", "desktop:desk"):
        with pytest.raises(LullError, match=r"(?i)perm|may not|allow"):
            redis.connect(member).call("GET", key)
    [message] = mailer.turn()
    assert (message["From"], message["To"]) == ("lull@x.test", "ada@x.test")
    assert message["Subject"] == "[Lull] Job 1.0 (true) failed with exit code 3"
    body = " ".join(message.get_content().split())
    for part in ("/bin/true -n 5", "slot1@desk", "ExitCode: 3", 'Mesh: "fine"', "| no such mesh"):
        assert part in body
    assert not redis.raw.exists(key)
    assert len(mailer.turn()) == 1


def test_mail_waits_for_the_server_and_what_came_meanwhile_is_one_digest(mailer):
    for _ in range(4):
        mailer.fail()
        with pytest.raises(ConnectionRefusedError):
            mailer.turn()
    mailer.smtp.start()
    for _ in range(3):
        mailer.turn()
    assert mailer.smtp.subjects == [
        "[Lull] Job 1.0 (true) failed with exit code 3",
        "[Lull] Jobs of true: 3 failed",
    ]


def test_ten_thousand_jobs_are_one_short_digest(mailer):
    mailer.smtp.start()
    mailer.fail()
    mailer.server.submit(10_000, JobNotification="3", Requirements="false")
    mailer.server.send("admin:root", requests.Remove(["2"]))
    [message] = mailer.turn()
    assert message["Subject"] == "[Lull] Jobs of true: 1 failed, 10,000 removed"
    assert "2.19 and 9,980 more" in message.get_content()
    assert len(message.get_content()) < 2000


def test_an_address_that_is_refused_or_put_off_blocks_no_other(mailer):
    mailer.smtp.start().refusals = {"gone@x.test": "550 unknown", "full@x.test": "452 later"}
    mailer.fail(NotifyUser='"gone, full, well"')
    assert [message["To"] for message in mailer.turn()] == ["well@x.test"]
    mailer.smtp.refusals = {}
    assert [message["To"] for message in mailer.turn()] == ["well@x.test", "full@x.test"]
    assert Outbox(mailer.path).is_empty()


def test_a_crash_after_sending_repeats_the_same_message(mailer, monkeypatch):
    mailer.smtp.start()
    mailer.fail()
    with monkeypatch.context() as patch:
        patch.setattr(Outbox, "delete", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            mailer.turn()
    first, again = mailer.turn()
    assert first["Message-ID"] == again["Message-ID"] is not None


def test_a_new_outbox_does_not_mail_the_past(mailer):
    mailer.smtp.start()
    mailer.fail()
    mailer.turn()
    discard(mailer.path)
    assert len(mailer.turn(configured_s=time.time() + 0.001)) == 1


@pytest.mark.parametrize(
    "name",
    [
        "a\r\nBcc: eve@x.test\r\n\r\nb",
        "=?utf-8?q?a=0D=0ABcc:_eve@x.test?=",
        "\x1b[2J\u2028\x85Größe " * 500,
    ],
    ids=["line ends", "encoded word", "long, with escapes"],
)
def test_users_text_stays_text(mailer, name):
    mailer.smtp.start()
    stderr = f"\x1b[31mred\x1b[0m\0\r\n.\r\nQUIT\r.\n{'x' * 1500}\ufffd\nlast"
    mailer.fail(stderr, JobBatchName=quote(name), Err=quote(name))
    [message] = mailer.turn()
    [envelope] = mailer.smtp.envelopes
    assert envelope.rcpt_tos == ["ada@x.test"]
    assert set(message.keys()) == {
        *("From", "To", "Subject", "Date", "Message-ID", "Auto-Submitted"),
        *("MIME-Version", "Content-Type", "Content-Transfer-Encoding"),
    }
    assert message["Subject"].isprintable()
    assert message["Subject"].endswith("failed with exit code 3")
    lines = message.get_content().splitlines()
    assert all(line.isprintable() for line in lines)
    said = [line[4:].strip() for line in lines if line.startswith("  | ")]
    assert said == ["red", ".", "QUIT", ".", "x" * 1500 + "\ufffd", "last"]


def test_starttls_checks_the_certificate_and_a_login_keeps_its_secret(mailer, tmp_path):
    ca_file = str(mailer.smtp.start_with_login(tmp_path, "lull", "right horse"))
    file = tmp_path / "password"
    login = {"starttls": True, "user": "lull", "password_file": str(file)}
    file.write_text("wrong horse\n")
    mailer.fail()
    with pytest.raises(smtplib.SMTPSenderRefused):
        mailer.turn()
    with pytest.raises(ssl.SSLCertVerificationError):
        mailer.turn(**login)
    with pytest.raises(LullError, match="refused with code 535") as refusal:
        mailer.turn(**login, ca_file=ca_file)
    assert "horse" not in str(refusal.value)
    file.write_text("right horse\n")
    assert len(mailer.turn(**login, ca_file=ca_file)) == 1


def test_tls_from_the_first_byte_checks_the_certificate_too(mailer, tmp_path):
    ca_file = str(mailer.smtp.start_with_login(tmp_path, "lull", "horse", implicit_tls=True))
    (file := tmp_path / "password").write_text("horse\n")
    login = {"implicit_tls": True, "user": "lull", "password_file": str(file)}
    mailer.fail()
    with pytest.raises(ssl.SSLCertVerificationError):
        mailer.turn(**login)
    assert len(mailer.turn(**login, ca_file=ca_file)) == 1


def test_a_server_without_starttls_gets_nothing_if_it_is_asked_for(mailer):
    mailer.smtp.start()
    mailer.fail()
    with pytest.raises(smtplib.SMTPNotSupportedError):
        mailer.turn(starttls=True)
    assert not mailer.smtp.messages
