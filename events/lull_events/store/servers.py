"""Finds the active one of a pool's servers.

A server's certificate names all the servers of its pool, so any TLS handshake teaches a client
where else to look, and an older token needs no replacement. Only the active server lets a client
get further than the handshake. After a change of the pool's authority, the certificate also has the
new one, which then takes the old one's place in the token.
"""

import socket
from typing import Any

from msgspec.structs import replace

from lull_events.model.access import Token

SCHEME = "lull-server:"  # of the URIs among a certificate's names
AUTHORITY_SCHEME = "lull-authority:"
TAKEOVER_S = 45.0  # how long a command waits for the standby to take over
_SILENCE_S = 7

# By a token's address: the servers, with the one that answered last in front.
_known: dict[tuple[str, int], tuple[str, ...]] = {}
_successors: dict[str, str] = {}  # by the authority that a token holds


def authority_of(token: Token) -> str:
    return _successors.get(token.authority, token.authority)


def known_to(token: Token) -> tuple[str, ...]:
    """The servers of the token's pool, likeliest first. Empty if its host is the only one."""
    return _known.get((token.host, token.port), token.servers)


def has_standby(token: Token) -> bool:
    return len(known_to(token)) > 1


def updated(token: Token) -> Token:
    """The token with what this process has learnt about its servers."""
    return replace(token, servers=known_to(token), authority=authority_of(token))


def hosts_for(token: Token) -> list[str]:
    """Where to try, in order. A server's own services stay with its own Redis."""
    if token.principal.role == "server":
        return [token.host]
    return list(known_to(token) or [token.host])


def learn(token: Token, certificate: Any) -> None:
    """Adds the servers that a certificate names. It may be out of date, so none is dropped."""
    if token.principal.role != "server" and (listed := _listed_in(certificate)):
        _known[token.host, token.port] = tuple(dict.fromkeys([*known_to(token), *listed]))


def note_active(token: Token, host: str, certificate: Any) -> None:
    """Puts the host that has let the token in first, and forgets servers that it does not name."""
    if token.principal.role != "server" and known_to(token):
        listed = _listed_in(certificate)
        is_at_home = not listed and host == token.host
        _known[token.host, token.port] = () if is_at_home else (*dict.fromkeys([host, *listed]),)


def note_authority(token: Token, certificate: Any) -> None:
    """Takes the authority from the verified certificate of a server that has let the token in."""
    for encoded in _listed_in(certificate, AUTHORITY_SCHEME):
        lines = "".join(f"{encoded[at : at + 64]}\n" for at in range(0, len(encoded), 64))
        pem = f"-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n"
        _successors[token.authority] = pem


def _listed_in(certificate: Any, scheme: str = SCHEME) -> list[str]:
    names = (name for kind, name in certificate.get("subjectAltName", ()) if kind == "URI")
    return [name.removeprefix(scheme) for name in names if name.startswith(scheme)]


def notice_silence(sock: socket.socket) -> None:
    """Makes the socket fail within seconds if its server's machine vanishes, even while idle."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (
        ("TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE", _SILENCE_S - 3),
        ("TCP_KEEPINTVL", 1),
        ("TCP_KEEPCNT", 3),
        ("TCP_USER_TIMEOUT", _SILENCE_S * 1000),
    ):
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
