"""How the pool sends mail."""

import os
import re
from typing import Self

from msgspec import Struct

from lull_formats import mail
from lull_formats.config.checked import bad_setting, flag_of, origin_of, value_of
from lull_formats.config.reader import Config
from lull_formats.errors import InputError

NAMES = (
    *("SMTP_SERVER", "MAIL_FROM", "EMAIL_DOMAIN"),
    *("SMTP_STARTTLS", "SMTP_CA_FILE", "SMTP_USER", "SMTP_PASSWORD_FILE"),
)
_TLS_PORT = 465  # which speaks TLS from the first byte
_SERVER = re.compile(
    rf"((?P<host>{mail.DOMAIN.pattern})|\[(?P<ipv6>[0-9A-Fa-f:]+)\])(:(?P<port>[0-9]{{1,5}}))?"
)


class MailSettings(Struct, frozen=True):
    host: str
    port: int
    sender: str
    domain: str  # of addresses that have none
    starttls: bool = False
    ca_file: str = ""
    user: str = ""
    password_file: str = ""  # read only when it is needed, so that no setting holds the password
    implicit_tls: bool = False

    @classmethod
    def of(cls, config: Config) -> Self | None:
        """The mail settings, or None for a pool that sends no mail."""
        if config.definition("SMTP_PASSWORD"):
            cause = "SMTP_PASSWORD would be shown to whoever reads the settings"
            advice = "Put the password in a file, and name that in SMTP_PASSWORD_FILE."
            raise InputError(cause, advice, origin_of(config, "SMTP_PASSWORD"))
        if not (written := value_of(config, "SMTP_SERVER")):
            return None
        server = _SERVER.fullmatch(written)
        if not server or not 0 < (port := int(server["port"] or 25)) < 2**16:
            raise bad_setting(config, "SMTP_SERVER", "Give a host, or host:port.")
        domain = _domain(config)
        sender = value_of(config, "MAIL_FROM") or "lull"
        if not mail.is_address(sender):
            raise bad_setting(config, "MAIL_FROM", "Give one address, such as lull@example.org.")
        host, sender = server["host"] or server["ipv6"], mail.with_domain(sender, domain)
        implicit_tls = port == _TLS_PORT
        return cls(host, port, sender, domain, *_security(config, implicit_tls), implicit_tls)


def _domain(config: Config) -> str:
    for name in ("EMAIL_DOMAIN", "UID_DOMAIN", "FULL_HOSTNAME"):
        if domain := value_of(config, name):
            if mail.DOMAIN.fullmatch(domain):
                return domain
            if name == "EMAIL_DOMAIN":
                raise bad_setting(config, name, "Give a domain, such as example.org.")
    return "localhost"


def _security(config: Config, implicit_tls: bool) -> tuple[bool, str, str, str]:
    ca_file, password_file = _file(config, "SMTP_CA_FILE"), _file(config, "SMTP_PASSWORD_FILE")
    user = value_of(config, "SMTP_USER")
    if bool(user) != bool(password_file):
        origin = origin_of(config, "SMTP_USER" if user else "SMTP_PASSWORD_FILE")
        raise InputError("a login needs SMTP_USER and SMTP_PASSWORD_FILE", "Set both.", origin)
    if not user.isascii():
        raise bad_setting(config, "SMTP_USER", "Use only ASCII characters.")
    if implicit_tls:
        return False, ca_file, user, password_file
    starttls = bool(user or ca_file)
    if value_of(config, "SMTP_STARTTLS"):
        starttls = flag_of(config, "SMTP_STARTTLS")
    if user and not starttls:
        raise bad_setting(
            config, "SMTP_STARTTLS", "The password would travel in the clear. Give True."
        )
    return starttls, ca_file, user, password_file


def _file(config: Config, name: str) -> str:
    path = value_of(config, name)
    if path and not (os.path.isabs(path) and os.path.isfile(path) and os.access(path, os.R_OK)):
        # The value is not repeated: it may be the password itself.
        cause = f"{name} names no file that can be read"
        raise InputError(cause, "Give its full path.", origin_of(config, name))
    return path
