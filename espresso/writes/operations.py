"""What a writer asks of one partition, and what it is told."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from espresso.model import limits
from espresso.model.conditions import Conditions
from espresso.model.entries import Row
from espresso.model.errors import EspressoError
from espresso.model.keys import Key

Kind = Literal["put", "patch", "increment", "update", "delete", "check"]

SLICE_BYTES = 256 * limits.KIB
_SLICE_OPERATIONS = 100


class Operation(Struct, array_like=True, frozen=True, gc=False, tag=0):
    kind: Kind | Literal["read"]
    """A read answers with the document, if any, as the operations before it have left it."""
    table: int
    key: Key
    document: bytes = b""
    """The document, or what changes it: fields, amounts or update operators."""
    conditions: Conditions | None = None
    schema_version: int | None = None
    is_avro: bool = False
    where: bytes = b""
    """The JSON of a filter that the stored document must match."""
    upsert: bool = False
    returns_document: bool = False

    @property
    def may_create(self) -> bool:
        return self.kind == "put" or self.upsert


class RowOperation(Struct, array_like=True, frozen=True, gc=False, tag=1):
    """Merges a row from a link, expires or migrates a stored document, or forgets a conflict.

    "remember" changes no row, and answers with its `note`. See `remembering`. "claim" gives a
    stored document its claims, and "prune" tidies a claim.
    """

    kind: Literal["merge", "expire", "migrate", "dismiss", "remember", "claim", "prune"]
    row: Row
    note: bytes = b""
    is_bulk: bool = False
    """The row to merge was no part of a larger transaction."""


class Origin(Struct, array_like=True, frozen=True, gc=False):
    """Where a change was first made: a partition's history, and its datacenter."""

    history: int
    datacenter: str


class Idempotency(Struct, array_like=True, frozen=True, gc=False):
    key: bytes
    fingerprint: bytes
    """A hash of the request, which tells a retry from another request under the same key."""
    start: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    """A bulk request takes several entries; each is remembered by its first operation."""


class WriteBatch(Struct, array_like=True, frozen=True, gc=False):
    """The operations of one request that fall to one partition, or all of a transaction's."""

    operations: Annotated[Sequence[Operation | RowOperation], Meta(min_length=1)]
    atomic: bool = True
    idempotency: Idempotency | None = None
    has_more: bool = False
    """Whether later operations of the same request follow in another batch."""
    origin: Origin | None = None

    @property
    def size(self) -> int:
        return sum(
            len(o.document) + len(o.where) if isinstance(o, Operation) else o.row.size
            for o in self.operations
        )

    @property
    def only_table(self) -> int:
        """The table of all its operations, or 0 if they have several."""
        tables = {o.table if isinstance(o, Operation) else o.row.table for o in self.operations}
        return tables.pop() if len(tables) == 1 else 0

    @property
    def makes_room(self) -> bool:
        """Whether it adds no document, and so may go on where a disk is full."""
        return all(
            o.kind in ("delete", "check", "read")
            if isinstance(o, Operation)
            else o.row.body is None
            for o in self.operations
        )


def bulk_slice(
    operations: list[Operation], start: int, idempotency: Idempotency | None
) -> WriteBatch:
    """The next piece of a bulk request, small enough to be decided in a few milliseconds."""
    end, size = start, 0
    while end < min(len(operations), start + _SLICE_OPERATIONS) and size < SLICE_BYTES:
        size += len(operations[end].document) + len(operations[end].where)
        end += 1
    if idempotency:
        idempotency = structs.replace(idempotency, start=start)
    return WriteBatch(operations[start:end], False, idempotency, end < len(operations))


def remembering(table: int, note: bytes, idempotency: Idempotency) -> WriteBatch:
    """Keeps a note about a table as an idempotency key's answer, so that retries get the first.

    An empty note is not kept, and so only asks for an earlier one.
    """
    operation = RowOperation("remember", Row(table, b"", 0, None, b""), note)
    return WriteBatch([operation], False, idempotency, has_more=bool(note))


class Result(Struct, array_like=True, frozen=True, gc=False, omit_defaults=True):
    """One operation's outcome. Stored with idempotency keys: add fields only at the end."""

    status: int
    scn: int = 0
    key: Key = ()
    version: bytes = b""
    schema_version: int = 0
    problem: dict[str, Any] | None = None
    body: bytes = b""
    """The document as it was stored, if the operation `returns_document`; or a note."""
    schema_id: int = 0

    @staticmethod
    def failure(error: EspressoError, scn: int = 0) -> "Result":
        return Result(error.status, scn, problem=error.to_problem())
