"""The mirror's tables. Every method runs inside the caller's transaction.

A table is first built as a draft, under a name of the mirror's own, and then takes the place of
the one that readers know. So they never see one that is half copied or half converted.
"""

import itertools
import logging
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec import json

from databus.events import Change
from databus.mirror.layout import Definition, Layout, distinct_names, quoted
from espresso.model.keys import partition_of

CREATE_CATALOG = """CREATE TABLE _espresso_tables (
    sqlite_name TEXT PRIMARY KEY, name TEXT NOT NULL, is_draft INTEGER NOT NULL,
    columns TEXT NOT NULL, definition TEXT NOT NULL)"""

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    sqlite_name: str
    layout: Layout


class Tables:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.published: dict[str, Table] = {}
        self.drafts: dict[str, Table] = {}
        self._sql = connection
        connection.create_function("partition_of", 2, partition_of, deterministic=True)
        # A rename would otherwise fail on readers' views of the table that it replaces.
        connection.execute("PRAGMA legacy_alter_table = ON")
        for sqlite_name, name, is_draft, columns, definition in connection.execute(
            "SELECT sqlite_name, name, is_draft, columns, definition FROM _espresso_tables"
        ):
            layout = Layout(json.decode(definition, type=Definition), json.decode(columns))
            (self.drafts if is_draft else self.published)[name] = Table(name, sqlite_name, layout)

    def draft(self, name: str, definition: Definition, source: Table | None) -> None:
        """Makes a new draft, with the documents of `source` converted."""
        earlier = source or self.published.get(name)
        layout = Layout(definition, earlier.layout.columns if earlier else {})
        table = Table(name, self._unused_name("_espresso_draft"), layout)
        self._sql.execute(layout.create(table.sqlite_name))
        if source:
            rows = self._sql.execute(source.layout.select(source.sqlite_name))
            converted = (layout.row(*source.layout.read(row)) for row in rows)
            self._sql.executemany(layout.put(table.sqlite_name), converted)
        if name in self.drafts:
            self.drop(self.drafts[name])
        self._sql.execute(
            "INSERT INTO _espresso_tables VALUES (?, ?, 1, ?, ?)",
            (table.sqlite_name, name, _text(layout.columns), _text(definition)),
        )
        self.drafts[name] = table

    def publish_drafts(self) -> None:
        for name in sorted(self.drafts):
            draft, indexes = self.drafts.pop(name), []
            if old := self.published.get(name):
                indexes = self._indexes(old)
                self.drop(old)
            # SQLite keeps this prefix for itself.
            allowed = f"_{name}" if name.lower().startswith("sqlite_") else name
            target = old.sqlite_name if old else self._unused_name(allowed)
            self._sql.execute(f"ALTER TABLE {quoted(draft.sqlite_name)} RENAME TO {quoted(target)}")
            self._sql.execute(
                "UPDATE _espresso_tables SET sqlite_name = ?, is_draft = 0 WHERE sqlite_name = ?",
                (target, draft.sqlite_name),
            )
            self.published[name] = Table(name, target, draft.layout)
            self._restore(indexes)

    def drop(self, table: Table) -> None:
        self._sql.execute(f"DROP TABLE {quoted(table.sqlite_name)}")
        self._sql.execute("DELETE FROM _espresso_tables WHERE sqlite_name = ?", [table.sqlite_name])
        del (self.drafts if self.drafts.get(table.name) is table else self.published)[table.name]

    def write(self, table: Table, changes: Iterable[Change]) -> None:
        layout = table.layout
        for op, run in itertools.groupby(changes, lambda change: change.op):
            if op == "delete":
                self._sql.executemany(layout.delete(table.sqlite_name), (c.key for c in run))
            else:
                rows = (layout.row(c.document or {}, c.schema_version, c.etag) for c in run)
                self._sql.executemany(layout.put(table.sqlite_name), rows)

    def clear(self, table: Table, partition: int, partitions: int) -> None:
        self._sql.execute(
            f"DELETE FROM {quoted(table.sqlite_name)} "
            f"WHERE partition_of({table.layout.key_columns[0]}, ?) = ?",
            (partitions, partition),
        )

    def count(self, table: Table) -> int:
        (count,) = self._sql.execute(f"SELECT count(*) FROM {quoted(table.sqlite_name)}").fetchone()
        return int(count)

    def _unused_name(self, wanted: str) -> str:
        taken = [name for (name,) in self._sql.execute("SELECT name FROM sqlite_master")]
        return distinct_names([wanted], {}, taken)[wanted]

    def _indexes(self, table: Table) -> list[tuple[str, str]]:
        """Those that the file's readers have added."""
        return self._sql.execute(
            "SELECT name, sql FROM sqlite_master "
            "WHERE type = 'index' AND tbl_name = ? AND sql IS NOT NULL",
            [table.sqlite_name],
        ).fetchall()

    def _restore(self, indexes: list[tuple[str, str]]) -> None:
        for name, statement in indexes:
            try:
                self._sql.execute(statement)
            except sqlite3.DatabaseError as error:
                if not self._sql.in_transaction:  # A full disk, say, has undone it all.
                    raise
                _log.warning("The index %r no longer fits its table, and is gone: %s", name, error)


def _text(value: object) -> str:
    return json.encode(value).decode()
