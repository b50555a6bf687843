import pytest

from lull_formats.config import PoolSettings, desktop_config
from lull_formats.config.mail import MailSettings
from lull_formats.errors import InputError

SERVER = "SMTP_SERVER = mail.test\n"
LOGIN = f"{SERVER}SMTP_USER = lull\nSMTP_PASSWORD_FILE = {__file__}\n"


def read(folder, text):
    (folder / "pool.conf").write_text(text)
    config = desktop_config("Personal", [folder / "pool.conf"], {}, {"FULL_HOSTNAME": "head.test"})
    return PoolSettings.of(config).mail


def test_defaults(tmp_path):
    assert read(tmp_path, "") is None
    assert read(tmp_path, SERVER) == MailSettings("mail.test", 25, "lull@head.test", "head.test")
    given = "SMTP_SERVER = [::1]:587\nEMAIL_DOMAIN = x.test\nMAIL_FROM = pool"
    assert read(tmp_path, given) == MailSettings("::1", 587, "pool@x.test", "x.test")
    assert read(tmp_path, LOGIN).starttls
    secure = read(tmp_path, f"{LOGIN}SMTP_SERVER = mail.test:465")
    assert secure.implicit_tls and not secure.starttls


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("SMTP_SERVER = smtp://mail.test", "host:port"),
        ("SMTP_SERVER = mail.test:70000", "host:port"),
        (f"{SERVER}MAIL_FROM = a b", "one address"),
        (f"{SERVER}EMAIL_DOMAIN = @x.test", "a domain"),
        (f"{SERVER}SMTP_USER = lull", "Set both"),
        (f"{SERVER}SMTP_PASSWORD = horse", "SMTP_PASSWORD_FILE"),
        (f"{SERVER}SMTP_PASSWORD_FILE = horse", "full path"),
        (f"{LOGIN}SMTP_STARTTLS = False", "in the clear"),
    ],
)
def test_a_bad_setting_is_refused_with_its_line_and_without_the_password(tmp_path, text, words):
    with pytest.raises(InputError, match=words) as refusal:
        read(tmp_path, text)
    assert refusal.value.origin.line == len(text.splitlines())
    assert "horse" not in str(refusal.value)
