"""What the server keeps on its disk, beside Redis's own files."""

import gc
from pathlib import Path

import msgspec

from lull_events.model.access import Token
from lull_formats.config import PoolSettings


class WebSetup(msgspec.Struct, frozen=True):
    """The web service's whole configuration. It holds no secrets."""

    pool: str
    listen: str
    port: int
    redis_host: str
    redis_port: int
    authority: str  # empty without TLS


class ServerFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.token_file = path / "server.token"
        self.settings_file = path / "settings.json"  # checked when the pool was started
        self.web_file = path / "web.json"
        self.snapshots = path / "snapshots"
        self.archive = path / "archive"
        self.high_water = path / "high-water"
        self.members = path / "members.json"
        self.epoch = path / "epoch.json"
        self.clock = path / "clock.json"  # how the clock stood when the scheduler last ran here
        self.backups = path / "backups.json"  # when the timer last tried, and last succeeded
        self.outbox = path / "mail.sqlite"
        self.history = path / "history.sqlite"
        self.accounting = path / "accounting.sqlite"
        self.statistics = path / "statistics.sqlite"
        self.activity = path / "activity.sqlite"
        self.activity_seen = path / "activity.seen"  # touched while that view follows a live pool
        self.pinning = path / "pinning.sqlite"
        self.workflows = path / "workflows.sqlite"
        self.ticket_key = path / "tickets.key"
        self.authority = path / "authority.crt"
        self.authority_key = path / "authority.key"
        self.certificate = path / "server.pem"  # the TLS certificate and its private key
        self.standing = path / "standing.json"  # only in a pool with a standby or a witness
        self.peer_certificate = path / "peer.pem"  # by which those know this machine
        self.files = path / "files"  # jobs' inputs and outputs
        self.checkpoints = path / "checkpoints"

    def lock_file(self, role: str) -> Path:
        return self.path / f"{role}.lock"

    def settings(self) -> PoolSettings:
        return msgspec.json.decode(self.settings_file.read_bytes(), type=PoolSettings)

    def token(self) -> Token:
        return Token.decode(self.token_file.read_text())


def collect_garbage_seldom() -> None:
    """Seldom search all objects for cycles. In a large pool that otherwise takes half the time."""
    gc.set_threshold(2000, 2, 1500)  # requests wait for a young collection, so those stay small
