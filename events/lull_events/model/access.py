"""Who may do what. Redis enforces it: each principal is an ACL user."""

import base64
import re
from typing import Literal, NamedTuple, Self, cast, get_args

import msgspec
from msgspec import Struct

from lull_events.model import agents, keys
from lull_formats.errors import InputError, excerpt

Role = Literal["user", "admin", "desktop", "viewer", "server", "invitation"]

ANY_FILESYSTEM = "*"
LONGEST_PASS_S = 2 * 3600  # for which a link may let a page act
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,99}")
# Resets all but the passwords, since managed machines may have fetched others for this user.
_RESET = ("resetkeys", "resetchannels", "-@all", "clearselectors")
_TOKEN_PREFIX = "lull1_"
# A home's further rules in a pool with a standby. Redis 7.0 knows no WAITAOF.
STANDBY_RULES = ("+waitaof", f"(+get %R~{keys.STANDBYS})", f"(+incr ~{keys.BARRIER})")


class Principal(NamedTuple):
    role: Role
    name: str

    @classmethod
    def parse(cls, text: str) -> Self | None:
        role, _, name = text.partition(":")
        return cls(cast(Role, role), name) if role in get_args(Role) and name else None

    def __str__(self) -> str:
        return f"{self.role}:{self.name}"

    @property
    def inbox(self) -> str:
        return keys.inbox(str(self))

    @property
    def feed(self) -> str:
        """The principal's feed. An administrator is a user too, and has that user's."""
        return keys.feed(f"user:{self.name}" if self.role == "admin" else str(self))


def checked_name(name: str) -> str:
    """Returns the name, or raises if it is unsafe in a key, an ACL pattern or a file name."""
    if not NAME.fullmatch(name):
        advice = "Use letters, digits and . _ - @, and at most 100 of them."
        raise InputError(f"{excerpt(name)} cannot be a name in a pool", advice)
    return name


class Token(Struct, frozen=True, omit_defaults=True):
    """All that is needed to reach a pool as one principal."""

    pool: str
    host: str
    port: int
    principal: Principal
    secret: str
    authority: str = ""  # the PEM certificate that signs the pool's; empty without TLS
    servers: tuple[str, ...] = ()  # of a pool with a standby, to try in place of `host`

    def __repr__(self) -> str:
        return f"<token of {self.principal} for pool {self.pool}>"

    def encode(self) -> str:
        return _TOKEN_PREFIX + base64.urlsafe_b64encode(msgspec.json.encode(self)).decode()

    @classmethod
    def decode(cls, text: str) -> Self:
        try:
            payload = base64.urlsafe_b64decode(text.strip().removeprefix(_TOKEN_PREFIX))
            return msgspec.json.decode(payload, type=cls)
        except (ValueError, RecursionError):
            raise InputError("this is not a Lull token", "Copy the whole of it again.") from None

    @property
    def for_web(self) -> str:
        """The token without its address, since the web service checks it only with its own pool."""
        return f"{self.principal}:{self.secret}"


def acl_rules(principal: Principal, filesystem: str = "") -> list[str]:
    """The ACL rules, with a selector for each key so that nobody can give a key the wrong type."""
    if principal.role == "server":
        return ["+@all", "~*", "&*"]
    rules = [
        *("+ping", "+multi", "+exec", "+time", "+pubsub|numsub"),
        f"(+xadd +xdel %W~{principal.inbox})",  # from a viewer, only questions are accepted
        f"(+xread +xrange +xrevrange %R~{principal.feed})",
    ]
    if principal.role != "invitation":
        rules.append(
            f"(+get +hget +hgetall +xread %R~{keys.VIEWS}* %R~{keys.HEAD} %R~{keys.WEB_URL})"
        )
        rules.append(f"(+xread %R~{keys.home_progress('*')})")
    if principal.role in ("user", "admin"):
        rules.append(f"(+hgetall %R~{keys.job_log_troubles(principal.name)})")
        own = agents.name_of(principal.name, "*")
        rules.append(f"(+xread +xdel ~{keys.home(own)})")
        rules.append(f"(+brpop ~{keys.chores(own)} ~{keys.home_calls(own)})")
    if principal.role == "admin":
        rules.append(f"(+xread +xrange %R~{keys.LOG})")
        rules.append(f"(+hgetall %R~{keys.EXACT_SAMPLES})")
        replays = " ".join(f"~{keys.replay(view)}" for view in keys.REPLAYABLE_VIEWS)
        rules.append(f"(+xadd +exists {replays})")
    if principal.role == "desktop":
        rules.append(f"(+brpop ~{keys.orders(principal.name)})")
    if principal.role == "desktop" and filesystem:
        filesystem = filesystem if filesystem == ANY_FILESYSTEM else checked_name(filesystem)
        rules.append(f"(+xread +xdel ~{keys.home(filesystem)})")
        rules.append(f"(+set +pexpire ~{keys.home_writer(filesystem)})")
        rules.append(f"(+get +set ~{keys.home_relief(filesystem)})")
        rules.append(f"(+set +pexpire ~{keys.delivery_claim(filesystem, '*')})")
        rules.append(f"(+xadd %W~{keys.home_progress(filesystem)})")
        rules.append(f"(+hset +hdel +expire ~{keys.job_log_troubles('*')})")
        for_any_home = f"~{keys.home_wanted(filesystem)} ~{keys.home_calls(filesystem)}"
        rules.append(f"(+brpop {for_any_home} ~{keys.chores(principal.name)})")
    return rules


def enrol_command(token: Token, filesystem: str = "") -> list[str]:
    """The Redis command that makes the token valid. `filesystem` is what a desktop shares."""
    rules = acl_rules(token.principal, filesystem)
    return ["ACL", "SETUSER", str(token.principal), *_RESET, "on", f">{token.secret}", *rules]
