"""The pool's own certificate authority, and the server's certificate, which it renews.

A changed authority comes with a link: its new key, signed by the old one. The server shows all its
links, so a token with any earlier authority still accepts it. They all have one name, which is why
a link does not count against the old authority's limit of no intermediates.
"""

import base64
import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from lull_events.host.files import write_private
from lull_events.store import servers
from lull_services.storage.folder import ServerFolder
from lull_services.storage.standby import standing

AUTHORITY_LIFE = timedelta(days=30 * 365)
SERVER_LIFE = timedelta(days=90)
RENEWED_WITH = timedelta(days=30)  # left
_BACKDATED = timedelta(days=2)  # for desktops whose clocks are behind
_PEM = serialization.Encoding.PEM


class Authority(NamedTuple):
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate
    links: list[x509.Certificate]  # the latest first

    @classmethod
    def read(cls, folder: ServerFolder) -> Self:
        """After a change the key's file has the certificates too, so that they change together."""
        text = folder.authority_key.read_bytes()
        key = serialization.load_pem_private_key(text, None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        chain = text if b"BEGIN CERTIFICATE" in text else folder.authority.read_bytes()
        certificate, *links = x509.load_pem_x509_certificates(chain)
        return cls(key, certificate, links if chain is text else [])

    def encode(self) -> bytes:
        return _pem_of(self.key) + pem_of_all(self.certificate, *self.links)

    def successor(self) -> "Authority":
        key, name = ec.generate_private_key(ec.SECP256R1()), self.certificate.subject
        link = _authority_certificate(name, key, self.key)
        return Authority(key, _authority_certificate(name, key, key), [link, *self.links])

    def succeeds(self, earlier: str) -> bool:
        """Whether this has taken the place of the authority with that certificate."""
        issuer = x509.load_pem_x509_certificate(earlier.encode())
        return any(_is_issued_by(link, issuer) for link in self.links)


def pem_of_all(*certificates: x509.Certificate) -> bytes:
    return b"".join(one.public_bytes(_PEM) for one in certificates)


def create_authority(folder: ServerFolder, pool: str) -> str:
    """Creates the certificate authority, and returns its certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = pem_of_all(_authority_certificate(_name(f"Lull pool {pool}"), key, key))
    write_private(folder.authority_key, _pem_of(key))
    write_private(folder.authority, certificate)
    return certificate.decode()


def _authority_certificate(
    name: x509.Name, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> x509.Certificate:
    return (
        _builder(name, name, key, signer, AUTHORITY_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage(signs_certificates=True), critical=True)
        .sign(signer, hashes.SHA256())
    )


def renew(folder: ServerFolder, hosts: Sequence[str]) -> bool:
    """Renews a certificate that is near its end or out of date. True if it did."""
    authority = Authority.read(folder)
    both = standing.read(folder).record.servers if folder.standing.exists() else ()
    uris = [servers.SCHEME + host for host in sorted(both)]
    # Tokens may drop the old authority only once no server can come back with it.
    if authority.links and folder.authority.read_bytes() == pem_of_all(authority.certificate):
        encoded = base64.b64encode(authority.certificate.public_bytes(serialization.Encoding.DER))
        uris.append(servers.AUTHORITY_SCHEME + encoded.decode())
    listed = map(x509.UniformResourceIdentifier, uris)
    names = x509.SubjectAlternativeName([*map(_general_name, dict.fromkeys(hosts)), *listed])
    if _is_good(folder.certificate, names, authority):
        return False
    uses = [ExtendedKeyUsageOID.SERVER_AUTH]
    write_private(folder.certificate, _issue(authority, hosts[0], names, SERVER_LIFE, uses))
    return True


def for_peer(authority: Authority, host: str) -> bytes:
    """What two servers and their witness know each other by. No other certificate is a client's."""
    names = x509.SubjectAlternativeName([_general_name(host)])
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    return _issue(authority, host, names, AUTHORITY_LIFE, uses)


def _issue(
    authority: Authority,
    host: str,
    names: x509.SubjectAlternativeName,
    life: timedelta,
    uses: list[x509.ObjectIdentifier],
) -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _builder(_name(host), authority.certificate.subject, key, authority.key, life)
        .add_extension(names, critical=False)
        .add_extension(_usage(signs_certificates=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        .sign(authority.key, hashes.SHA256())
    )
    # One file, so that nobody can read a key and a certificate that do not belong together.
    return pem_of_all(certificate, *authority.links) + _pem_of(key)


def _is_issued_by(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, InvalidSignature):
        return False
    return True


def _is_good(path: Path, names: x509.SubjectAlternativeName, authority: Authority) -> bool:
    try:
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return False
    had = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    begins, ends = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    is_current = begins <= datetime.now(UTC) < ends - RENEWED_WITH
    return had == names and is_current and _is_issued_by(certificate, authority.certificate)


def _builder(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    life: timedelta,
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _BACKDATED)
        .not_valid_after(now + life)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(signed_by, critical=False)
    )


def _usage(signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not signs_certificates,
        key_cert_sign=signs_certificates,
        **dict.fromkeys(("content_commitment", "key_encipherment", "data_encipherment"), False),
        **dict.fromkeys(("key_agreement", "crl_sign", "encipher_only", "decipher_only"), False),
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text[:64])])


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pem_of(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
