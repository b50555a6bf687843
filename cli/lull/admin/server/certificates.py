"""The pool's own certificate authority, and the server's certificate, which it renews."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from lull_events.host.files import write_private
from lull_events.store import servers
from lull_services.storage.folder import ServerFolder
from lull_services.storage.standby import standing

AUTHORITY_LIFE = timedelta(days=30 * 365)  # every token holds it, so it cannot be renewed
SERVER_LIFE = timedelta(days=90)
RENEWED_WITH = timedelta(days=30)  # left
_BACKDATED = timedelta(days=2)  # for desktops whose clocks are behind
_PEM = serialization.Encoding.PEM


def create_authority(folder: ServerFolder, pool: str) -> str:
    """Creates the certificate authority, and returns its certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"Lull pool {pool}")
    certificate = (
        _builder(name, name, key, key, AUTHORITY_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage(signs_certificates=True), critical=True)
        .sign(key, hashes.SHA256())
    )
    write_private(folder.authority_key, _pem_of(key))
    write_private(folder.authority, certificate.public_bytes(_PEM))
    return certificate.public_bytes(_PEM).decode()


def renew(folder: ServerFolder, hosts: Sequence[str]) -> bool:
    """Renews a certificate that is near its end or is for other names. True if it did."""
    both = standing.read(folder).record.servers if folder.standing.exists() else ()
    listed = (x509.UniformResourceIdentifier(servers.SCHEME + host) for host in sorted(both))
    names = x509.SubjectAlternativeName([*map(_general_name, dict.fromkeys(hosts)), *listed])
    if _is_good(folder.certificate, names):
        return False
    uses = [ExtendedKeyUsageOID.SERVER_AUTH]
    write_private(folder.certificate, _issue(folder, hosts[0], names, SERVER_LIFE, uses))
    return True


def for_peer(folder: ServerFolder, host: str) -> bytes:
    """What two servers and their witness know each other by. No other certificate is a client's."""
    names = x509.SubjectAlternativeName([_general_name(host)])
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    return _issue(folder, host, names, AUTHORITY_LIFE, uses)


def _issue(
    folder: ServerFolder,
    host: str,
    names: x509.SubjectAlternativeName,
    life: timedelta,
    uses: list[x509.ObjectIdentifier],
) -> bytes:
    authority = x509.load_pem_x509_certificate(folder.authority.read_bytes())
    signer = serialization.load_pem_private_key(folder.authority_key.read_bytes(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _builder(_name(host), authority.subject, key, signer, life)
        .add_extension(names, critical=False)
        .add_extension(_usage(signs_certificates=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        .sign(signer, hashes.SHA256())
    )
    # One file, so that nobody can read a key and a certificate that do not belong together.
    return certificate.public_bytes(_PEM) + _pem_of(key)


def _is_good(path: Path, names: x509.SubjectAlternativeName) -> bool:
    try:
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return False
    had = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    begins, ends = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return had == names and begins <= datetime.now(UTC) < ends - RENEWED_WITH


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
