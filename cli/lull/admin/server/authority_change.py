"""Gives the pool's authority a new key, on every server and the witness.

It takes two rounds. In the first, each machine gets the new keys and trusts both authorities. In
the second it drops the old one, and a server's certificate tells the tokens to do the same. So the
pool works wherever this is interrupted, and running it again finishes it.
"""

from contextlib import closing

from msgspec import Struct
from msgspec.structs import replace

from lull.admin.pool.layout import Folders, PoolLayout
from lull.admin.server import certificates, new_server
from lull.admin.server.certificates import Authority
from lull_events.host.files import write_private
from lull_formats.errors import LullError
from lull_services.storage.folder import ServerFolder
from lull_services.storage.standby import peers, standing

PATH = "/authority"
_TIMEOUT_S = 30


class Keys(Struct, frozen=True):
    """What one machine gets in one round."""

    trusted: bytes
    for_tokens: str  # empty in the first round
    peer_certificate: bytes  # empty without a standby or a witness
    authority: bytes  # empty for the witness


def change(folders: Folders) -> None:
    folder, others, witness, me = ServerFolder(folders.server), list[str](), "", ""
    if folders.is_replicated:
        own = standing.read(folder)
        if not own.is_active:
            raise LullError(f"{own.record.active} is the active server. Run this there.")
        me, witness = own.me, own.record.witness
        others = [host for host in (witness, own.record.standby) if host]
        for host in others:
            _send(folder, host, None)
    new = Authority.read(folder).successor()
    certificate = certificates.pem_of_all(new.certificate)
    both = certificate + folder.authority.read_bytes()
    for trusted, for_tokens in ((both, ""), (certificate, certificate.decode())):
        for host in (*others, me):
            identity = certificates.for_peer(new, host) if host else b""
            keys = Keys(
                trusted, for_tokens, identity, b"" if host == witness != "" else new.encode()
            )
            if host == me:
                install(folders, keys)
            else:
                _send(folder, host, keys)


def _send(folder: ServerFolder, host: str, keys: Keys | None) -> None:
    """Without keys, it only asks whether the machine would take them."""
    try:
        with closing(peers.Peer(folder, host, _TIMEOUT_S)) as peer:
            peer.ask(PATH, keys, bool)
    except peers.PeerFailed as failure:
        advice = "The pool works as before. Run this again when all its machines answer."
        raise LullError(f"the authority is not changed yet, since {failure} {advice}") from None


def install(folders: Folders, keys: Keys) -> None:
    folder, layout = ServerFolder(folders.server), PoolLayout.read(folders)
    assert layout.sharing
    if keys.authority:
        write_private(folder.authority_key, keys.authority)
    write_private(folder.authority, keys.trusted)
    if keys.peer_certificate:
        write_private(folder.peer_certificate, keys.peer_certificate)
    if keys.authority:
        certificates.renew(folder, layout.sharing.all_names)
    if layout.has_own_redis and not folders.is_replicated:  # or else the guard does it
        new_server.load_certificate(layout, folders)  # while the layout's token trusts the old one
    if keys.for_tokens:
        layout.sharing = replace(layout.sharing, authority=keys.for_tokens)
        layout.write(folders)
