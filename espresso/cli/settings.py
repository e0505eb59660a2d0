"""What a server process is told at its start."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

COORDINATOR_FILE = "coordinator.sqlite"
REMOVED_FILE = "removed"
"""Left in the data folder of a node that was removed, so that `up` does not bring it back."""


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
    backups: str | None
    roles: tuple[str, ...]
    replace_after: float
    relay_buffer: int
    allow_schema_delete: bool
    supervised: bool
    """Started by `up`, which stops all of its nodes at once by closing their standard input."""


class Stopping(asyncio.Event):
    with_the_whole_cluster = False
    """If so, there is nobody to hand masters over to."""
