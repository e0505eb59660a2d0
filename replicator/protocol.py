"""What crosses a link: compressed msgpack, behind a format number, over HTTP.

A `Hello` names the cluster that it is meant for and carries a database's definition. It is answered
with a `Welcome`, which names the target's database as it stands. Each `Shipment` repeats that name,
so rows never land in another cluster, nor in a database that has since been restored or recreated.
"""

from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct, msgpack

from espresso.cluster.metadata.records import Setting, SettingValue, TableRecord
from espresso.model import limits
from espresso.model.compression import compress, zstd
from espresso.model.entries import Row
from espresso.model.errors import BadRequest, Conflict

MOST_BYTES = 64 * limits.MIB
_FORMAT = 2

Message = TypeVar("Message")


class OutOfStep(Conflict):
    """The sender must say hello again."""

    code = "link_out_of_step"


class PartitionStalled(Conflict):
    """It is not a 5xx, which would open the breaker and so stop the healthy partitions too."""

    code = "link_partition_stalled"


class Definition(Struct, frozen=True):
    partitions: int
    schemas: list[dict[str, Any]]
    datacenters: tuple[str, ...]


class Hello(Struct, frozen=True):
    target_cluster: str
    link: str
    """The name under which the target shows the link to its operators."""
    tables: dict[str, TableRecord] = {}
    definition: Definition | None = None
    """Left out when the target has been told it, and is only asked whether it is still the same."""
    names_database: bool = False
    """The link carries this database by name, and not as one of all."""
    is_farewell: bool = False


class Welcome(Struct, frozen=True):
    target: str
    origins: frozenset[int]
    """The target's present histories."""


class Difference(Struct, frozen=True):
    table: str
    setting: Setting
    source: SettingValue
    target: SettingValue


class HelloAnswer(Struct, frozen=True):
    welcome: Welcome
    differences: list[Difference]


class Transaction(Struct, array_like=True, frozen=True, gc=False):
    datacenter: str
    rows: list[Row]
    is_bulk: bool = False
    """Each row was written by itself, so an undo need not keep them together."""

    @property
    def size(self) -> int:
        return sum(row.size for row in self.rows)


class Shipment(Struct, frozen=True):
    target: str
    origin: int
    tables: dict[int, str]
    """The name of each table, by the id that it has at the source."""
    transactions: list[Transaction]
    patience: Annotated[float, Meta(gt=0)] = limits.MASTER_WAIT_SECONDS
    """How long to wait for a partition, so that the sender hears why before it gives up."""


def pack(message: object) -> bytes:
    return bytes([_FORMAT]) + compress(msgpack.encode(message))


def unpack(data: bytes, kind: type[Message]) -> Message:
    if data[:1] != bytes([_FORMAT]):
        raise BadRequest(
            f"This is no link message of format {_FORMAT}. If one datacenter runs a newer version "
            "of Espresso, upgrade the other."
        )
    try:
        decompressor = zstd.ZstdDecompressor()
        plain = decompressor.decompress(data[1:], MOST_BYTES)
        if not decompressor.eof:
            raise ValueError("it is cut short or too large")
        if decompressor.unused_data:  # Such as a checksum that a flipped bit has switched off.
            raise ValueError("it goes on after its end")
        return msgpack.decode(plain, type=kind)
    except (ValueError, RecursionError, zstd.ZstdError) as error:
        raise BadRequest(f"The link message cannot be read: {error!s:.200}.") from None
