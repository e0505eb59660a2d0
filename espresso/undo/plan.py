"""The documents that changed in a span, in a scratch SQLite file, so that memory stays flat.

Documents and transactions form a graph, in which a transaction is joined to each document that it
wrote. A *group* is a connected part of it. Writing back all of a group at once, or none of it,
splits no transaction. Every method blocks.
"""

import hashlib
import sqlite3
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, Literal

from msgspec import msgpack

from espresso.model import limits
from espresso.model.entries import Audience, Change, Entry, Row, RowId
from espresso.storage.space import require_room
from espresso.transactions.parts import span_of

GROUP_DOCUMENTS = 5000

Obstacle = Literal["dropped_table", "other_table", "outside_span", "too_large"]

_PAGE_BYTES = 2 * limits.MIB
_LAYOUT = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE documents (
    id INTEGER PRIMARY KEY, partition, tbl, key, first_stamp, last_stamp, time, turn, size,
    version, digest, before, is_rewritten DEFAULT 0, obstacle, state DEFAULT 0,
    UNIQUE (partition, tbl, key)
);
CREATE INDEX newest_first ON documents (state, time DESC, turn DESC);
CREATE TABLE transactions (
    id INTEGER PRIMARY KEY, serial UNIQUE, missing_parts, has_other_table, has_dropped_table
);
-- A node is a document's id, or a transaction's with a minus sign.
CREATE TABLE edges (node, neighbor, PRIMARY KEY (node, neighbor)) WITHOUT ROWID;
CREATE TABLE reached (id INTEGER PRIMARY KEY);
BEGIN;
"""
_NOTE_DOCUMENT = """
INSERT INTO documents
    (partition, tbl, key, first_stamp, last_stamp, time, turn, size, version, digest)
VALUES (:partition, :table, :key, :stamp, :stamp, :time, :turn, :size, :version, :digest)
ON CONFLICT DO UPDATE SET
    last_stamp = :stamp, time = :time, turn = :turn, size = :size, version = :version,
    digest = :digest
RETURNING id
"""
_NOTE_TRANSACTION = """
INSERT INTO transactions VALUES (NULL, :serial, :parts - 1, :has_other_table, :has_dropped_table)
ON CONFLICT DO UPDATE SET
    missing_parts = missing_parts - 1, has_other_table = has_other_table OR :has_other_table,
    has_dropped_table = has_dropped_table OR :has_dropped_table
RETURNING -id
"""
_REACH = """
WITH RECURSIVE found (id) AS (VALUES (?) UNION SELECT neighbor FROM found JOIN edges ON node = id)
INSERT INTO reached SELECT id FROM found
"""
_OBSTACLE = f"""
SELECT CASE
    WHEN max(has_dropped_table) THEN 'dropped_table'
    WHEN max(has_other_table) THEN 'other_table'
    WHEN max(missing_parts) THEN 'outside_span'
    WHEN count(size) > {GROUP_DOCUMENTS} THEN 'too_large'
    WHEN count(size) > 1 AND sum(size) > {limits.TRANSACTION_BYTES} THEN 'too_large'
END
FROM reached LEFT JOIN documents USING (id) LEFT JOIN transactions ON transactions.id = -reached.id
"""
_COLUMNS = """
id, partition, tbl, key, first_stamp, last_stamp, size, version, digest, is_rewritten, obstacle,
before
"""


class State(IntEnum):
    WAITING = 0
    TAKEN = 1
    DEFERRED = 2
    """Its write was refused, for a cause that may have passed by the end."""


@dataclass(frozen=True, slots=True)
class Planned:
    """A document that changed in the span."""

    id: int
    partition: int
    table: int
    key: bytes
    first_stamp: int
    last_stamp: int
    size: int
    version: bytes
    digest: bytes | None
    """Both are of the row that the span left."""
    is_rewritten: bool
    """The span deleted it, and it has been written since."""
    obstacle: Obstacle | None
    """What keeps its whole group from being written back."""
    before: Row | None


Group = list[Planned]


def digest_of(row: Row | None) -> bytes | None:
    """Equal for rows that hold the same document in the same schema, and None for no document."""
    if row is None or row.body is None:
        return None
    return hashlib.sha256(row.schema.to_bytes(8, signed=True) + row.body).digest()[:16]


class Plan:
    """Filled with `add` and `set_before`, and then emptied with `take`."""

    def __init__(self, folder: Path, tables: Container[int], chosen: Container[int]) -> None:
        """`tables` are all that the database has, and `chosen` those that may be written."""
        self._folder, self._tables, self._chosen = folder, tables, chosen
        self._file = sqlite3.connect(folder / "plan.sqlite", isolation_level=None)
        self._file.executescript(_LAYOUT)
        self._turn = 0

    def close(self) -> None:
        self._file.close()

    def count(self) -> int:
        return int(self._one("SELECT coalesce(max(id), 0) FROM documents"))

    def add(self, partition: int, entries: Sequence[Entry]) -> None:
        """Takes a partition's entries of the span, in order."""
        require_room(self._folder, sum(entry.size for entry in entries))
        for entry in entries:
            tied, ids = [], []
            for change in filter(_is_write, entry.changes):
                row = change.row
                noted = [self._note(partition, entry, row)] if row.table in self._chosen else []
                if not change.is_bulk:
                    tied.append(row)
                    ids += noted
            span = span_of(entry)
            parts = len(span.writers) if span and partition in span.writers else 1
            if (parts > 1 and not any(c.is_bulk for c in entry.changes)) or (ids and len(tied) > 1):
                kept = [row for row in tied if row.table in self._tables]
                values = {
                    "serial": str(span.serial) if span else None,
                    "parts": parts,
                    "has_other_table": len(ids) < len(kept),
                    "has_dropped_table": len(kept) < len(tied),
                }
                self._join(self._one(_NOTE_TRANSACTION, values), ids)

    def has_deletes(self, partition: int) -> bool:
        query = "SELECT 1 FROM documents WHERE partition = ? AND digest IS NULL LIMIT 1"
        return bool(self._one(query, [partition]))

    def add_later(self, partition: int, entries: Sequence[Entry]) -> None:
        """Takes entries that follow the span. Only they can tell a second delete from the first."""
        rows = (change.row for entry in entries for change in entry.changes if _is_write(change))
        self._file.executemany(
            "UPDATE documents SET is_rewritten = 1 "
            "WHERE partition = ? AND tbl = ? AND key = ? AND digest IS NULL",
            ((partition, row.table, row.key) for row in rows),
        )

    def keys(self, partition: int, most: int) -> list[RowId]:
        query = "SELECT tbl, key FROM documents WHERE partition = ? LIMIT ?"
        return self._file.execute(query, [partition, most]).fetchall()

    def set_before(self, partition: int, rows: Sequence[Row]) -> None:
        """Takes rows from before the span, and keeps the last of each of the plan's documents."""
        require_room(self._folder, sum(row.size for row in rows))
        self._file.executemany(
            "UPDATE documents SET before = ?, size = max(size, ?) "
            "WHERE partition = ? AND tbl = ? AND key = ?",
            (
                (msgpack.encode(row), len(row.body or b""), partition, row.table, row.key)
                for row in rows
                if row.table in self._chosen
            ),
        )

    def take(self, state: State, most: int) -> list[Group]:
        """Groups of about `most` documents in all, the last written first.

        That order frees a unique value before the document that had it earlier wants it back.
        """
        query = f"SELECT {_COLUMNS} FROM documents WHERE state = ? ORDER BY time DESC, turn DESC"
        groups: list[Group] = []
        count = size = 0
        while count < most and size < _PAGE_BYTES and (found := self._select(query, state, 1)):
            if group := self._group_of(found[0]):
                self._mark(group, State.TAKEN)
                groups.append(group)
                count, size = count + len(group), size + sum(one.size for one in group)
        return groups

    def defer(self, group: Group) -> None:
        self._mark(group, State.DEFERRED)

    def defer_with(self, group: Group, partition: int, other: RowId) -> bool:
        """Makes one deferred group of this and that of another document, if that is deferred."""
        query = "SELECT id FROM documents WHERE partition = ? AND tbl = ? AND key = ? AND state = ?"
        if id := self._one(query, [partition, *other, State.DEFERRED]):
            self._join(id, [group[0].id])
            self.defer(group)
        return bool(id)

    def _note(self, partition: int, entry: Entry, row: Row) -> int:
        self._turn += 1
        values = {
            "partition": partition,
            "table": row.table,
            "key": row.key,
            "stamp": entry.stamp,
            "time": entry.time,
            "turn": self._turn,
            "size": len(row.body or b""),
            "version": row.version,
            "digest": digest_of(row),
        }
        return int(self._one(_NOTE_DOCUMENT, values))

    def _join(self, node: int, others: Iterable[int]) -> None:
        edges = (edge for other in others for edge in ((node, other), (other, node)))
        self._file.executemany("INSERT OR IGNORE INTO edges VALUES (?, ?)", edges)

    def _group_of(self, first: Planned) -> Group:
        """Empty if the group has an obstacle. Its documents are then told so, and come singly."""
        if first.obstacle or not self._one("SELECT 1 FROM edges WHERE node = ?", [first.id]):
            return [first]
        self._file.execute("DELETE FROM reached")
        self._file.execute(_REACH, [first.id])
        if obstacle := self._one(_OBSTACLE):
            self._file.execute("UPDATE documents SET obstacle = ? WHERE id IN reached", [obstacle])
            return []
        return self._select(f"SELECT {_COLUMNS} FROM documents WHERE id IN reached AND id > ?", 0)

    def _mark(self, group: Group, state: State) -> None:
        marks = ((state, one.id) for one in group)
        self._file.executemany("UPDATE documents SET state = ? WHERE id = ?", marks)

    def _select(self, query: str, value: int, most: int = GROUP_DOCUMENTS) -> Group:
        found = self._file.execute(f"{query} LIMIT ?", [value, most]).fetchall()
        return [_planned(*values) for values in found]

    def _one(self, query: str, values: Any = ()) -> Any:
        """The first value that the query gives, or None."""
        return next(iter(self._file.execute(query, values).fetchone() or ()), None)


def _planned(*values: Any) -> Planned:
    *columns, before = values
    return Planned(*columns, before=before and msgpack.decode(before, type=Row))  # type: ignore[misc]


def _is_write(change: Change) -> bool:
    """An expiry is none, and neither is a migration that leaves the document as it reads."""
    return change.row.table > 0 and change.audience is Audience.ALL
