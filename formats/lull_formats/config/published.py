"""A shared pool's desktop policy as the server publishes it: definitions with their origins.

Files and includes are read on the server. Macros are expanded on the desktop, which knows its size.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from lull_formats.config.checked import bad_setting, value_of
from lull_formats.config.layers import apply_overrides, desktop_config
from lull_formats.config.reader import DEFAULTS, Config
from lull_formats.errors import Origin
from lull_formats.macros import Definition

BASE_POLICY = "OwnerFirst"
GROUPS = "groups"  # a folder beside the pool's file
_ONLY_FOR_THE_SERVER = ("smtp_", "mail_", "group_", "pbs_", "local_config_", "backup_")

Policy = list[tuple[str, str, str, int]]  # a name, its text, and the file and line that set it
Policies = dict[str, Policy]  # by group of machines, with "" for those in none


def layers_of(pool_file: Path) -> dict[str, list[Path]]:
    groups = sorted((pool_file.parent / GROUPS).glob("*.conf"))
    return {"": [pool_file]} | {file.stem: [pool_file, file] for file in groups}


def flattened(files: list[Path]) -> Policy:
    definitions = desktop_config(BASE_POLICY, files, {}, {}).macros.definitions
    return [
        (found.name, found.text, _on_the_server(found.origin.file), found.origin.line)
        for key, found in definitions.items()
        if found.origin.file != DEFAULTS and not key.startswith(_ONLY_FOR_THE_SERVER)
    ]


def _on_the_server(file: str) -> str:
    return f"{file} on the server" if file.startswith("/") else file


def settings_in(environ: Mapping[str, str]) -> dict[str, str]:
    """The `_CONDOR_*` variables for a desktop, without those that may hold a server's password."""
    return {
        name: text
        for name, text in environ.items()
        if name.upper().startswith("_CONDOR_") and not name.upper().startswith("_CONDOR_SMTP_")
    }


def config_of(
    policy: Policy, local: Path | None, detected: Mapping[str, str], environ: Mapping[str, str] = {}
) -> Config:
    config = Config(environ, detected)
    config.macros.definitions |= {
        name.lower(): Definition(name, text, Origin(file, line))
        for name, text, file, line in policy
    }
    if local:
        apply_overrides(config, local, detected)
    config.read_environment()
    return config


def uid_domain_of(config: Config) -> str:
    return value_of(config, "UID_DOMAIN").strip('"').lower()


def filesystem_of(config: Config) -> str:
    name = value_of(config, "FILESYSTEM_DOMAIN").strip('"').lower()
    if not re.fullmatch(r"([a-z0-9_][a-z0-9_.@-]{0,99})?", name):
        raise bad_setting(config, "FILESYSTEM_DOMAIN", "Give a name such as example.org.")
    return name
