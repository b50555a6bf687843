"""What wears out on a server that is left alone: its disk, its backups and its certificates."""

import shutil
from contextlib import suppress

from msgspec import Struct

from lull_services.storage import backup_times
from lull_services.storage.folder import ServerFolder


class Condition(Struct, frozen=True):
    disk_size: int
    disk_free: int
    backup_s: float  # or 0 before the first
    backup_interval_s: float
    certificate_ends_s: dict[str, float]


def of(folder: ServerFolder) -> Condition:
    disk, interval_s = shutil.disk_usage(folder.path), folder.settings().backup_interval_s
    ends = _certificate_ends(folder) if folder.authority.exists() else {}
    return Condition(disk.total, disk.free, backup_times.read(folder).made_s, interval_s, ends)


def _certificate_ends(folder: ServerFolder) -> dict[str, float]:
    """A certificate that cannot be read counts as ended."""
    from cryptography import x509  # which a personal pool never needs

    files = {"server": folder.certificate, "authority": folder.authority}
    if folder.standing.exists():
        files["peer"] = folder.peer_certificate
    ends = dict.fromkeys(files, 0.0)
    for name, path in files.items():
        with suppress(OSError, ValueError):
            chain = x509.load_pem_x509_certificates(path.read_bytes())
            ends[name] = min(one.not_valid_after_utc for one in chain).timestamp()
    return ends
