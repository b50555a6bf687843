"""Celery and Lull's own client agree on which servers they trust."""

import contextlib
import os
import socket
import subprocess
import sys

import pytest
from msgspec.structs import replace

from lull_events.model import keys, orders
from lull_events.model.access import Principal, Token
from lull_events.store.connection import Connection, PoolDown
from lull_services.scheduler.io.celery_messages import CeleryMessages
from tests.programs import require, require_redis
from tests.waiting import wait_until

# Default contexts are as strict as from Python 3.13 on, whichever Python runs the tests.
WORKER = """
import os, ssl, sys
def strict(*given, make=ssl.create_default_context, **named):
    context = make(*given, **named)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context
ssl.create_default_context = strict
from lull_events.model.access import Token
from lull_workers.daemon import tasks
said = os.dup(1)
tell = lambda what: what and os.write(said, f"{what}\\n".encode())
tasks.consume_forever(Token.decode(sys.argv[1]), tell, tell)
"""


def make_certificate(folder, name, *words):
    """As sites make them with `openssl req`: an authority has no key usage."""
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")
    files = ("-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}")
    command = [require("openssl"), "req", "-x509", *key, *files, *words]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return (folder / f"{name}.pem").read_text()


@pytest.fixture
def token(tmp_path):
    authority = make_certificate(tmp_path, "ca")
    signing = ("-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1")
    make_certificate(tmp_path, "server", *signing)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = (
        f"bind 127.0.0.1\nport 0\ntls-port {port}\ntls-auth-clients no\ntls-cert-file server.pem\n"
        "tls-key-file server.key\nuser desktop:desk1 on >secret ~* &* +@all\n"
    )
    (tmp_path / "redis.conf").write_text(settings)
    token = Token("p", "127.0.0.1", port, Principal("desktop", "desk1"), "secret", authority)

    def is_up():
        with contextlib.suppress(PoolDown), Connection(token) as connection:
            return connection.call("PING")

    command = [require_redis(), "redis.conf"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(is_up)
            yield token
        finally:
            server.kill()


def first_word_of_celery(token, **environ):
    command = [sys.executable, "-c", WORKER, token.encode()]
    with subprocess.Popen(command, stdout=-1, text=True, env=os.environ | environ) as worker:
        try:
            return worker.stdout.readline()
        finally:
            worker.kill()


def test_orders_arrive_under_an_authority_that_has_no_key_usage(token):
    with Connection(token) as connection:
        message = CeleryMessages().of("desk1", orders.Introduce())
        connection.call("LPUSH", keys.orders("desk1"), message)
    assert first_word_of_celery(token) == "Introduce()\n"


@pytest.mark.parametrize("fault", ["authority", "name"])
def test_celery_refuses_what_the_client_refuses_and_says_why(token, tmp_path, fault):
    other = make_certificate(tmp_path, "other")
    wrong = replace(
        token, **{"authority": other} if fault == "authority" else {"host": "localhost"}
    )
    with pytest.raises(PoolDown):
        Connection(wrong).call("PING")
    trusted_by_the_system = {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}
    assert "certificate verify failed" in first_word_of_celery(wrong, **trusted_by_the_system)


def test_a_subscriber_gets_all_the_messages_that_have_arrived_at_once(token):
    with Connection(token) as subscriber, Connection(token) as sender:
        subscriber.call("SUBSCRIBE", "news")
        for number in range(20):
            sender.call("PUBLISH", "news", number)
        sender.call("PING")  # Redis has then written them all
        assert [int(message[-1]) for message in subscriber.pushed(0)] == list(range(20))
