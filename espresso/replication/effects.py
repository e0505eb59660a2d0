"""All that a replica can ask of the world. A node carries these out, and so does the simulator."""

from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

from espresso.model.entries import Entry
from espresso.model.partitions import PartitionRecord
from espresso.replication.messages import Message


class LogWrite(Struct, frozen=True, gc=False):
    """Done atomically and in this order."""

    generation: int | None
    truncate_after: int | None
    entries: Sequence[Entry]


class Effects(Protocol):
    """No method may call back into the replica before it returns. Callbacks get the time."""

    @property
    def most_kept_bytes(self) -> int:
        """How much of its log a master may keep in memory for a slave, while a fetch lasts."""

    def send(self, node: str, message: Message) -> None: ...

    def write(self, write: LogWrite, synced: Callable[[float], None]) -> None:
        """Writes reach the disk, and are reported, in the order given."""

    def fetch(self, after: int, through: int, found: Callable[[list[Entry], float], None]) -> None:
        """Reads the next entries from the stored log, which may have been trimmed meanwhile."""

    def reload(self) -> None:
        """Asks that this replica be replaced by a new one, restored from a backup."""

    def discard(self) -> None:
        """Asks that this replica, which lacks committed entries, be replaced by an empty one."""

    def propose(self, record: PartitionRecord) -> None:
        """Tries a compare-and-set from the version before. Only `on_record` tells the outcome."""

    def wake_at(self, time: float) -> None:
        """Asks for `on_alarm`. Of several requests, only the earliest need be kept."""

    def flush_soon(self) -> None:
        """Asks for `flush` once the events at hand are dealt with, so that they share a batch."""

    def committed(self) -> None:
        """More of the log may be applied and streamed."""
