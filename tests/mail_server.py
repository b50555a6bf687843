"""A real SMTP server on loopback, which keeps what it is sent."""

import email
import email.policy
import ssl
import subprocess

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.isolation import free_port
from tests.programs import require


class MailServer:
    """It is down until it is started. `refusals` has the reply for an address."""

    def __init__(self):
        self.port = free_port()
        self.envelopes = []
        self.refusals = {}
        self._controller = None

    def start(self, **options):
        self._controller = Controller(
            self, "127.0.0.1", self.port, server_hostname="mail.test", ready_timeout=30, **options
        )
        self._controller.start()
        return self

    def start_with_login(self, folder, user, password, implicit_tls=False):
        """It takes nothing without TLS and that login. Returns its certificate's file."""
        key, certificate = folder / "key.pem", folder / "certificate.pem"
        command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
        files = ["-keyout", key, "-out", certificate, "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run([require("openssl"), *command.split(), *files], check=True, timeout=30)
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(certificate, key)

        def check(_server, _session, _envelope, _mechanism, given):
            if (given.login.decode(), given.password.decode()) == (user, password):
                return AuthResult(success=True)
            echo = f"535 {given.password.decode()} is wrong"
            return AuthResult(success=False, handled=False, message=echo)

        if implicit_tls:  # which aiosmtpd does not count as TLS
            self.start(ssl_context=context, auth_require_tls=False, authenticator=check)
        else:
            self.start(
                tls_context=context, require_starttls=True, auth_required=True, authenticator=check
            )
        return certificate

    def stop(self):
        if self._controller:
            self._controller.stop()
            self._controller = None

    @property
    def messages(self):
        contents = [envelope.content for envelope in self.envelopes]
        return [email.message_from_bytes(raw, policy=email.policy.default) for raw in contents]

    @property
    def subjects(self):
        return [message["Subject"] for message in self.messages]

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if address in self.refusals:
            return self.refusals[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):
        self.envelopes.append(envelope)
        return "250 OK"
