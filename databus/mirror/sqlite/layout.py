"""How a table's documents lie in SQLite's columns. No I/O.

A row holds all of its document, so it can be laid out again under a later schema. Values are
always bound and names always quoted: nothing that a user wrote is read as SQL.

An open table keeps each whole document as JSON beside the declared columns. So SQL that reaches
for an undeclared field goes on working once that field is declared.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from databus.mirror.definition import Definition
from databus.mirror.names import distinct_names, quoted
from databus.mirror.sqlite.columns import JSON, storage_of
from espresso.model.keys import Key, KeyPart
from espresso.schema import Document, Schema
from espresso.schema.avro.errors import Misfit
from espresso.schema.conversion import Converter
from espresso.schema.evolution import Comparison, pair_fields

ColumnValues = Sequence[Any]

_OWN_COLUMNS = {"_etag": "TEXT NOT NULL", "_version": "INTEGER NOT NULL", "_document": "TEXT"}
_MOST_COLUMNS = 2000 - len(_OWN_COLUMNS)
"""SQLite's usual limit on columns, which the file's readers have too."""


@dataclass(frozen=True, slots=True)
class NameChanges:
    """What becomes of a table's names when it gets another layout."""

    renamed: dict[str, str]
    """The new name of each column that has one."""
    gone: set[str]
    """The columns that the new table lacks under that name, in lower case."""
    former: set[str]
    """Those, and the names that fields have had in any version."""
    gone_members: set[str]
    """The old names of renamed and removed fields that lie within JSON."""
    emptied: set[str]
    """The columns that stay, but no longer hold what they did."""


class Layout:
    """The columns of one table, and the SQL that reads and writes them."""

    def __init__(self, definition: Definition, earlier_columns: Mapping[str, str]) -> None:
        self.definition = definition
        self.version = len(definition.schemas)
        self._records = [Schema.parse(schema).record for schema in definition.schemas]
        self._converter = Converter()
        fields = self._records[-1].fields
        others = [name for name in fields if name not in definition.key]
        self._storage = {name: storage_of(fields[name].type) for name in (*definition.key, *others)}
        wanted = [(_plain(name), name, storage) for name, storage in self._storage.items()]
        wanted += [(_exact(name), name, s.exact) for name, s in self._storage.items() if s.exact]
        self._columns_suffice = len(wanted) <= _MOST_COLUMNS and not self._records[-1].is_open
        self._slots = {slot: (field, storage) for slot, field, storage in wanted[:_MOST_COLUMNS]}
        names = {slot: _column_name(slot, field) for slot, (field, _) in self._slots.items()}
        self.columns = distinct_names(names, earlier_columns, taken=_OWN_COLUMNS)
        """By slot, which stands for a field or for its exact value."""
        self.key_columns = [quoted(self.columns[_plain(name)]) for name in definition.key]

    def create(self, table: str) -> str:
        columns = [f"{quoted(self.columns[s])} {kept.type}" for s, (_, kept) in self._slots.items()]
        columns += [f"{name} {kind}" for name, kind in _OWN_COLUMNS.items()]
        key = ", ".join(self.key_columns)
        return f"CREATE TABLE {quoted(table)} ({', '.join(columns)}, PRIMARY KEY ({key}))"

    def select(self, table: str, *, is_format_1: bool = False) -> str:
        """In format 1, a field's one column held what its exact column holds now."""
        slots = [
            _exact(field) if self._storage[field].exact and not is_format_1 else _plain(field)
            for field in self._storage
        ]
        # With no table before it, SQLite would read the name of a missing column as a string.
        columns = [f"t.{quoted(self.columns[s])}" if s in self._slots else "NULL" for s in slots]
        listed = ", ".join([*columns[:_MOST_COLUMNS], *_OWN_COLUMNS])
        return f"SELECT {listed} FROM {quoted(table)} AS t"

    def put(self, table: str) -> str:
        columns = [*(quoted(self.columns[slot]) for slot in self._slots), *_OWN_COLUMNS]
        parameters = ", ".join("?" * len(columns))
        return f"REPLACE INTO {quoted(table)} ({', '.join(columns)}) VALUES ({parameters})"

    def delete(self, table: str) -> str:
        matches = " AND ".join(f"{column} = ?" for column in self.key_columns)
        return f"DELETE FROM {quoted(table)} WHERE {matches}"

    def key_values(self, key: Key) -> ColumnValues:
        """For `delete`."""
        parts = zip(self.definition.key, key, strict=True)
        return [self._storage[name].to_column(part) for name, part in parts]

    def first_key_part(self, value: Any) -> KeyPart:
        """As the server spells it, from the value of its column."""
        part: KeyPart = self._storage[self.definition.key[0]].to_field(value)
        return part

    def row(self, document: Document, version: int, etag: str) -> ColumnValues:
        """For `put`. A document that the columns cannot hold goes whole into `_document`."""
        if version != self.version:
            source, target = self._records[version - 1], self._records[-1]
            try:
                document = self._converter.view(document, source, target)
            except Misfit:
                key = {name: document[name] for name in self.definition.key}
                return [*self._values(key), etag, version, JSON.to_column(document)]
        fits = self._columns_suffice and not any(map(_is_negative_zero, document.values()))
        whole = None if fits else JSON.to_column(document)
        return [*self._values(document), etag, self.version, whole]

    def read(self, row: ColumnValues) -> tuple[Document, int, str]:
        """The arguments that a row of `select` was made from."""
        *values, etag, version, whole = row
        if whole is not None:
            return JSON.to_field(whole), version, etag
        document = {
            field: None if value is None else (storage.exact or storage).to_field(value)
            for (field, storage), value in zip(self._storage.items(), values, strict=True)
        }
        return document, version, etag

    def name_changes_from(self, old: "Layout") -> NameChanges:
        before, after = old._records[-1], self._records[-1]
        renamed = {
            old.columns[source]: self.columns[target]
            for new, origin in pair_fields(before, after).items()
            for source, target in [(slot(origin.name), slot(new.name)) for slot in (_plain, _exact)]
            if source != target and source in old.columns and target in self.columns
        }
        present = {column.lower() for column in self.columns.values()}
        gone = {column.lower() for column in old.columns.values()} - present
        former = {name.lower() for record in self._records for name in record.fields}
        comparison = Comparison(before, after)
        members = {path.rpartition(".")[2] for path in comparison.dropped if "." in path}
        members |= {
            origin.name
            for new, origin in comparison.kept.items()
            if origin.name != new.name
            and (before.is_open or before.fields.get(origin.name) is not origin)
        }
        emptied = {"_document"} if before.is_open and self._columns_suffice else set()
        return NameChanges(renamed, gone, gone | (former - present), members, emptied)

    def _values(self, document: Document) -> list[Any]:
        return [
            None if (value := document.get(field)) is None else storage.to_column(value)
            for field, storage in self._slots.values()
        ]


def _plain(field: str) -> str:
    """The slot of a field. A name with a space is marked, as it could pass for an exact slot."""
    return f"field {field}" if " " in field else field


def _exact(field: str) -> str:
    """The slot of a field's exact value."""
    return f"_exact {field}"


def _column_name(slot: str, field: str) -> str:
    """SQL cannot spell a zero byte, even in quotes."""
    return (field if slot == _plain(field) else f"_exact_{field}").replace("\0", "_")


def _is_negative_zero(value: object) -> bool:
    """A REAL column turns it into 0.0."""
    return type(value) is float and value == 0 and math.copysign(1, value) < 0
