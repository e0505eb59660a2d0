"""Decides what becomes of a group of a plan, and which writes bring a document back. No I/O."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from espresso.model.conditions import ANY, Conditions
from espresso.model.entries import Row
from espresso.model.errors import Refused
from espresso.model.keys import Key
from espresso.model.versions import etag_of, last_write
from espresso.query.expiry_field import expiry_of
from espresso.schema.catalog import Table
from espresso.schema.history import Encoded
from espresso.undo.lines import Reason
from espresso.undo.plan import Planned, digest_of
from espresso.writes.operations import Operation


@dataclass(frozen=True, slots=True)
class Rewrite:
    """Takes one document from what it is to what it was. None stands for no document."""

    table: Table
    key: Key
    present: Row | None
    wanted: Row | None

    @property
    def is_needed(self) -> bool:
        wanted = self.wanted
        return not _holds(self.present, digest_of(wanted), wanted.version if wanted else b"")

    @property
    def is_one_write(self) -> bool:
        """Not if the schema changes: a put would keep the fields that its own cannot see."""
        return not (self.present and self.wanted) or self.present.schema == self.wanted.schema

    def would_expire(self, now: int) -> bool:
        """Whether the wanted document names a time that has passed, so that no put can keep it."""
        wanted, name = self.wanted, self.table.expires_field
        if not (wanted and name):
            return False
        with suppress(Refused):  # The write will say what is wrong with the field.
            time = expiry_of(Encoded(wanted.schema, wanted.body or b""), self.table.schemas, name)
            return time is not None and time <= now
        return False

    def as_one_write(self) -> Operation:
        return self._put(self._if_unchanged()) if self.wanted else self._guard()

    def _guard(self) -> Operation:
        if self.present and self.is_needed:
            return Operation("delete", self.table.id, self.key, b"", self._if_unchanged())
        return Operation("check", self.table.id, self.key, b"", self._if_unchanged())

    def _put(self, conditions: Conditions | None = None) -> Operation:
        """In the document's own version, in which no field is hidden and no value converted."""
        assert self.wanted
        version = self.table.schemas.version_of(self.wanted.schema)
        text = bytes(self.table.schemas.schema(version).decode_to_json(self.wanted.body or b""))
        return Operation("put", self.table.id, self.key, text, conditions, version)

    def _if_unchanged(self) -> Conditions:
        if self.present:
            return Conditions(if_match=(etag_of(self.present.version),))
        return Conditions(if_none_match=(ANY,))


def as_transaction(rewrites: Sequence[Rewrite]) -> list[Operation]:
    """Every delete comes before any put, so that documents can swap unique values.

    An entry holds one change for each key, so nobody sees a delete that a put follows.
    """
    puts = [one._put() for one in rewrites if one.wanted and one.is_needed]
    return [*(one._guard() for one in rewrites), *puts]


def earlier_document(table: Table, planned: Planned) -> Row | None:
    """What the span's first change replaced."""
    before = planned.before
    return before if before and table.is_live(before, planned.first_stamp) else None


def rewrite_for(table: Table, planned: Planned, present: Row | None, now: int) -> Rewrite:
    wanted = earlier_document(table, planned)
    if wanted and present is None and not table.is_live(wanted, now):
        wanted = None  # It would have expired by now without the span.
    return Rewrite(table, table.schemas.key.decode(planned.key), present, wanted)


def reasons(group: Sequence[Planned], rewrites: Sequence[Rewrite], now: int) -> list[Reason | None]:
    """Why each document is left alone. If one is, then all are."""
    own = [_reason(*each, now) for each in zip(group, rewrites, strict=True)]
    return [reason or "transaction" for reason in own] if any(own) else own


def _reason(planned: Planned, rewrite: Rewrite, now: int) -> Reason | None:
    if not rewrite.is_needed:
        return None
    if planned.is_rewritten or not _holds(rewrite.present, planned.digest, planned.version):
        return "changed"
    return "would_expire" if rewrite.would_expire(now) else planned.obstacle


def _holds(row: Row | None, digest: bytes | None, version: bytes) -> bool:
    """Equal content counts, so that one undo can follow another. A migration keeps the version."""
    if row is None or digest is None:
        return row is None and digest is None
    return last_write(row.version) == last_write(version) or digest_of(row) == digest
