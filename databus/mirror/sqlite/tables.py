"""The mirror's tables. Every method runs inside the caller's transaction.

A table is first built as a draft, under a name of the mirror's own, and then replaces
the one that readers know. So they never see one that is half copied or half converted.
"""

import itertools
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec import json

from databus.events import Change
from databus.mirror.definition import Definition
from databus.mirror.names import distinct_names, quoted
from databus.mirror.sqlite.columns import JSON
from databus.mirror.sqlite.layout import Layout
from databus.mirror.sqlite.user_objects import UserObjects
from espresso.model.errors import Refused
from espresso.model.keys import partition_of
from espresso.schema.avro.errors import Misfit

CREATE_CATALOG = """CREATE TABLE _espresso_tables (
    sqlite_name TEXT PRIMARY KEY, name TEXT NOT NULL, is_draft INTEGER NOT NULL,
    columns TEXT NOT NULL, definition TEXT NOT NULL)"""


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
        # A rename would otherwise fail on readers' views of the table that it replaces.
        connection.execute("PRAGMA legacy_alter_table = ON")
        for sqlite_name, name, is_draft, columns, definition in connection.execute(
            "SELECT sqlite_name, name, is_draft, columns, definition FROM _espresso_tables"
        ):
            with _as_written(name):
                names = json.decode(columns, type=dict[str, str])
                layout = Layout(json.decode(definition, type=Definition), names)
            (self.drafts if is_draft else self.published)[name] = Table(name, sqlite_name, layout)

    def draft(self, name: str, definition: Definition, source: Table | None) -> None:
        """Makes a new draft, with the documents of `source` converted."""
        earlier = source or self.published.get(name)
        table = self._create(name, Layout(definition, earlier.layout.columns if earlier else {}))
        if source:
            self._fill(table, source)
        self._replace_draft(table)

    def publish_drafts(self) -> None:
        for name in sorted(self.drafts):
            self._publish(self.drafts.pop(name))

    def migrate_format_1(self) -> None:
        """Lays every table out again, since format 1 kept some types as text that sorted wrong."""
        for tables, replace in (
            (self.drafts, self._replace_draft),
            (self.published, self._publish),
        ):
            for old in list(tables.values()):
                table = self._create(old.name, old.layout)
                self._fill(table, old, is_format_1=True)
                replace(table)

    def drop(self, table: Table) -> None:
        self._sql.execute(f"DROP TABLE {quoted(table.sqlite_name)}")
        self._sql.execute("DELETE FROM _espresso_tables WHERE sqlite_name = ?", [table.sqlite_name])
        del (self.drafts if self.drafts.get(table.name) is table else self.published)[table.name]

    def write(self, table: Table, changes: Iterable[Change]) -> None:
        layout = table.layout
        for op, run in itertools.groupby(changes, lambda change: change.op):
            if op == "delete":
                keys = (layout.key_values(change.key) for change in run)
                self._sql.executemany(layout.delete(table.sqlite_name), keys)
            else:
                rows = (layout.row(c.document or {}, c.schema_version, c.etag) for c in run)
                self._sql.executemany(layout.put(table.sqlite_name), rows)

    def clear(self, table: Table, partition: int, partitions: int) -> None:
        layout = table.layout
        self._sql.create_function(
            "partition_of", 1, lambda value: partition_of(layout.first_key_part(value), partitions)
        )
        self._sql.execute(
            f"DELETE FROM {quoted(table.sqlite_name)} "
            f"WHERE partition_of({layout.key_columns[0]}) = ?",
            [partition],
        )

    def count(self, table: Table) -> int:
        (count,) = self._sql.execute(f"SELECT count(*) FROM {quoted(table.sqlite_name)}").fetchone()
        return int(count)

    def _create(self, name: str, layout: Layout) -> Table:
        table = Table(name, self._unused_name("_espresso_draft"), layout)
        self._sql.execute(layout.create(table.sqlite_name))
        columns, definition = JSON.to_column(layout.columns), JSON.to_column(layout.definition)
        self._sql.execute(
            "INSERT INTO _espresso_tables VALUES (?, ?, 1, ?, ?)",
            (table.sqlite_name, name, columns, definition),
        )
        return table

    def _fill(self, table: Table, source: Table, *, is_format_1: bool = False) -> None:
        rows = self._sql.execute(source.layout.select(source.sqlite_name, is_format_1=is_format_1))
        converted = (table.layout.row(*source.layout.read(row)) for row in rows)
        with _as_written(source.name):
            self._sql.executemany(table.layout.put(table.sqlite_name), converted)

    def _replace_draft(self, table: Table) -> None:
        if table.name in self.drafts:
            self.drop(self.drafts[table.name])
        self.drafts[table.name] = table

    def _publish(self, draft: Table) -> None:
        name, old = draft.name, self.published.get(draft.name)
        # SQLite keeps this prefix for itself.
        allowed = f"_{name}" if name.lower().startswith("sqlite_") else name
        target = old.sqlite_name if old else self._unused_name(allowed)
        changes = draft.layout.name_changes_from((old or draft).layout)
        with UserObjects(self._sql).kept(target, changes):
            if old:
                self.drop(old)
            self._sql.execute(f"ALTER TABLE {quoted(draft.sqlite_name)} RENAME TO {quoted(target)}")
        self._sql.execute(
            "UPDATE _espresso_tables SET sqlite_name = ?, is_draft = 0 WHERE sqlite_name = ?",
            (target, draft.sqlite_name),
        )
        self.published[name] = Table(name, target, draft.layout)

    def _unused_name(self, wanted: str) -> str:
        taken = [name for (name,) in self._sql.execute("SELECT name FROM sqlite_master")]
        return distinct_names({wanted: wanted}, {}, taken)[wanted]


@contextmanager
def _as_written(table: str) -> Iterator[None]:
    """Around a reading of the file's own values, which any of its users could have changed."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, Misfit, Refused) as error:
        raise sqlite3.DataError(f"the table {table!r} is not as the mirror wrote it") from error
