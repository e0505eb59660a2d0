"""What a server process is told at its start."""

import asyncio
import re
from dataclasses import dataclass, field
from pathlib import Path

from espresso.model.errors import SetupError

COORDINATOR_FILE = "coordinator.sqlite"
REMOVED_FILE = "removed"
"""Left in the data folder of a node that was removed, so that `up` does not bring it back."""
_SCHEME = re.compile(r"(?:s3|sftp):|[a-z]\w+:(?=/)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True)
class Settings:
    data: Path
    listen: Address
    advertise: str | None
    node: str | None
    zone: str
    datacenter: str | None
    coordinator: Path | None
    zookeeper: str | None
    zookeeper_auth: str | None = field(repr=False)
    zookeeper_tls: bool
    open_zookeeper: bool
    backups: str | None = field(repr=False)
    roles: tuple[str, ...]
    replace_after: float
    relay_buffer: int
    log_retention: int
    log_age: float | None
    archive_interval: float
    backup_interval: float
    backup_retention: float
    scrub_interval: float
    allow_schema_delete: bool
    token: str | None = field(repr=False)
    tls_cert: Path | None
    tls_key: Path | None
    tls_ca: Path | None
    plain_http: bool
    cors_origin: tuple[str, ...]
    client_timeout: float
    log_format: str
    log_level: str
    supervised: bool
    """Started by `up`, which stops all of its nodes at once by closing their standard input."""

    @property
    def coordinator_file(self) -> Path:
        return self.coordinator or self.data / COORDINATOR_FILE

    @property
    def backup_url(self) -> str:
        """By default beside the embedded coordinator, which all of a cluster's nodes share."""
        return absolute_url(self.backups or str(self.coordinator_file.parent / "backups"))


def absolute_url(text: str) -> str:
    """A folder must mean the same to another process."""
    if "://" not in text and (scheme := _SCHEME.match(text)):
        # The rest is not quoted, since it may hold a password.
        raise SetupError(
            f"A location that starts with '{scheme[0]}' is a mistyped URL. Write '{scheme[0]}//', "
            "or start a folder's name with './'."
        )
    try:
        return text if "://" in text else str(Path(text).expanduser().absolute())
    except RuntimeError:
        raise SetupError(
            f"{text!r} starts with a home folder that is not known. Give the whole path."
        ) from None


class Stopping(asyncio.Event):
    with_the_whole_cluster = False
    """If so, there is nobody to hand masters over to."""
