"""The bounds on a job's calls, through the real socket."""

import os
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import msgspec
import pytest

from lull_events.model import requests
from lull_formats import chirp
from lull_workers.base.chirp_messages import Chirp, ChirpReply
from lull_workers.daemon import chirps
from lull_workers.system import addresses, local_socket
from tests.waiting import wait_until

KEY = ("1.0", 1)


class Desktop:
    def __init__(self, folder):
        self.reports, self.address = [], addresses.address_of("chirp", folder)
        self.server = chirps.ChirpServer(folder, None, self._attempt_of, self.reports.append)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        wait_until(lambda: self.address in addresses.on_this_machine("chirp"))

    def _attempt_of(self, pid, uid):
        return KEY if pid == os.getpid() else None

    def connect(self):
        with local_socket.connect(self.address, 30) as link:
            return link.makefile("rwb")

    def call(self, line):
        with self.connect() as link:
            link.readline()
            link.write(line + b"\n")
            link.flush()
            return (reply := link.readline()) and msgspec.json.decode(reply, type=ChirpReply)

    def set(self, name, value):
        return self.call(msgspec.json.encode(Chirp(name, value, is_delayed=True)))


@pytest.fixture
def desktop(tmp_path):
    return Desktop(tmp_path)


def test_delayed_values_are_sent_seldom_and_before_the_end(desktop):
    for value in range(5):
        desktop.set("ChirpN", str(value))
        desktop.server.send_due()
    desktop.server.note_end(KEY)
    assert desktop.reports == [requests.SetAttributes(*KEY, {"ChirpN": n}) for n in ("0", "4")]


def test_the_worker_checks_what_the_command_checks(desktop):
    assert "must begin with Chirp" in desktop.set("Cmd", "1").refusal
    assert "1,024 characters" in desktop.set("ChirpA", "1" * 1025).refusal
    assert desktop.set("ChirpA", "1 +").refusal
    assert desktop.call(b"nonsense") == b""
    for number in range(chirp.MAX_ATTRIBUTES):
        assert desktop.set(f"Chirp{number}", "1") == ChirpReply()
    assert "at most 100 attributes" in desktop.set("ChirpMore", "1").refusal
    assert desktop.set("CHIRP7", "2") == ChirpReply()


def test_only_so_many_calls_wait(desktop):
    with ExitStack() as links:
        greetings = [links.enter_context(desktop.connect()).readline() for _ in range(17)]
    assert [b"calls waiting" in greeting for greeting in greetings] == [False] * 16 + [True]
    wait_until(lambda: b"calls waiting" not in desktop.connect().readline())


def test_calls_past_the_burst_wait_for_their_turn(monkeypatch):
    pauses = []
    clock = SimpleNamespace(monotonic=lambda: 1000 + sum(pauses), sleep=pauses.append)
    monkeypatch.setattr(chirps, "time", clock)
    caller = chirps._Caller()
    for _ in range(53):
        caller.wait_for_rate(1)
    assert pauses == [0] * 50 + [1] * 3
