"""The services and folders of a local pool. `lull up` stores this, and the keeper runs it."""

from pathlib import Path
from typing import NamedTuple, Self

import msgspec
from msgspec import Struct, field

from lull_events.host.files import write_private
from lull_events.model.access import Principal, Token
from lull_events.store.connection import LOCAL_POOL
from lull_formats.errors import LullError
from lull_services.storage.folder import ServerFolder
from lull_workers.base.entry_points import command_for

LOOPBACK = "127.0.0.1"
SERVER = Principal("server", "lull")
VIEWER = Principal("viewer", "web")


class Service(NamedTuple):
    role: str  # such as redis, scheduler, worker or keeper
    name: str

    def __str__(self) -> str:
        return self.role if self.role == self.name else f"{self.role}-{self.name}"


KEEPER, REDIS, SCHEDULER, PROJECTIONS, WEB = (
    Service(role, role) for role in ("keeper", "redis", "scheduler", "projections", "web")
)
# In a pool with a standby, the guard runs on each of its machines, and the views on the standby.
GUARD, VIEWS = Service("guard", "guard"), Service("views", "views")
ONLY_WHILE_ACTIVE = (SCHEDULER, PROJECTIONS, WEB)


class Folders(NamedTuple):
    root: Path

    @property
    def redis(self) -> Path:
        return self.root / "redis"

    @property
    def server(self) -> Path:
        return self.root / "server"

    @property
    def is_replicated(self) -> bool:
        """Whether this is one of the servers, or the witness, of a pool with a standby."""
        return ServerFolder(self.server).standing.exists()

    @property
    def active_marker(self) -> Path:
        """Exists while this one of a pool's two servers is open to clients."""
        return self.root / "active"

    @property
    def id(self) -> str:
        """An id of the folder, which differs for a copy."""
        return f"{self.root}:{self.root.stat().st_ino}"

    def desktop(self, name: str) -> Path:
        return self.root / "desktops" / name

    def log(self, service: Service) -> Path:
        return self.root / "logs" / f"{service}.log"

    def failing(self, service: Service) -> Path:
        """A marker file that exists while the service keeps exiting right after its start."""
        return self.root / "logs" / f"{service}.failing"


class SiteRedis(Struct, frozen=True):
    host: str
    port: int
    user: str
    password: str
    authority: str


class Sharing(Struct, frozen=True):
    """The settings of a pool that serves other machines."""

    hosts: list[str]  # the server's names; tokens hold the first
    listen: str
    authority: str  # the certificate of the pool's authority
    site_redis: SiteRedis | None = None

    @property
    def own_address(self) -> str:
        return LOOPBACK if self.listen == "0.0.0.0" else self.listen

    @property
    def all_names(self) -> list[str]:
        return [*self.hosts, self.own_address]


class PoolLayout(Struct):
    name: str = LOCAL_POOL
    redis_program: str = ""
    redis_port: int = 0
    web_port: int = 0
    config_file: str | None = None
    desktops: dict[str, str | None] = field(default_factory=dict)  # with their config files
    secrets: dict[str, str] = field(default_factory=dict)  # by principal
    sharing: Sharing | None = None
    folder_id: str = ""  # of the folder for which the server's secret was made

    @classmethod
    def read(cls, folders: Folders) -> Self:
        path = folders.root / "pool.json"
        if not path.exists():
            return cls(folders.root.name)
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except msgspec.DecodeError as error:
            advice = f"Fix it, run 'lull restore', or delete {folders.root} to begin a new pool."
            raise LullError(f"{path} is damaged ({error}). {advice}") from None

    def write(self, folders: Folders) -> None:
        write_private(folders.root / "pool.json", msgspec.json.format(msgspec.json.encode(self)))

    @property
    def has_own_redis(self) -> bool:
        return not (self.sharing and self.sharing.site_redis)

    @property
    def is_witness(self) -> bool:
        return bool(self.sharing) and not self.secrets

    @property
    def web_url(self) -> str:
        origin = f"https://{self.sharing.hosts[0]}" if self.sharing else f"http://{LOOPBACK}"
        return f"{origin}:{self.web_port}"

    def token(self, principal: Principal) -> Token:
        """A principal's token. Only an administrator's may be used from another machine."""
        sharing, secret = self.sharing, self.secrets[str(principal)]
        if sharing is None:
            return Token(self.name, LOOPBACK, self.redis_port, principal, secret)
        if site := sharing.site_redis:
            both = f"{site.authority}\n{sharing.authority}"  # the web service has the pool's own
            return Token(self.name, site.host, site.port, principal, secret, both)
        host = sharing.hosts[0] if principal.role == "admin" else sharing.own_address
        return Token(self.name, host, self.redis_port, principal, secret, sharing.authority)

    def commands(self, folders: Folders) -> dict[Service, list[str]]:
        server, redis = str(folders.server), [self.redis_program, str(folders.redis / "redis.conf")]
        guard = {GUARD: command_for("lull.admin.failover.guard", str(folders.root))}
        if self.is_witness:
            return guard
        views = {VIEWS: command_for("lull.admin.failover.views", server)}
        return {
            **({REDIS: redis} if self.has_own_redis else {}),
            **(guard | views if folders.is_replicated else {}),
            SCHEDULER: command_for("lull_services.scheduler", server),
            PROJECTIONS: command_for("lull_services.projections", server),
            WEB: command_for("lull_services.web", server),
        } | {
            Service("worker", name): command_for("lull_workers", str(folders.desktop(name)))
            for name in self.desktops
        }
