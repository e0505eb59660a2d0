"""How a table's documents lie in SQLite's columns. No I/O.

A row holds all of its document, so it can be laid out again under a later schema. Values are
always bound and names always quoted: nothing that a user wrote is read as SQL.
"""

import base64
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct, json

from espresso.model.errors import IncompatibleSchema
from espresso.schema import Document, Schema, SchemaHistory
from espresso.schema.conversion import Converter
from espresso.schema.misfits import Misfit
from espresso.schema.scalars import Boolean, Bytes, Double, Integer, Null, Scalar
from espresso.schema.types import Type, branches_of

Row = Sequence[Any]

_OWN_COLUMNS = {"_etag": "TEXT NOT NULL", "_version": "INTEGER NOT NULL", "_document": "TEXT"}
_MOST_FIELDS = 2000 - len(_OWN_COLUMNS)
"""SQLite's usual limit on columns, which the file's readers have too."""


class Definition(Struct, frozen=True):
    key: tuple[str, ...]
    schemas: list[dict[str, Any]]
    """Every version, oldest first."""

    def evolves_from(self, older: "Definition") -> bool:
        """Whether converting a copy of the documents gives what the server would now return."""
        known = len(older.schemas)
        if (self.key, self.schemas[:known]) != (older.key, older.schemas):
            return False
        schemas = [Schema.parse(schema) for schema in self.schemas]
        try:
            for count in range(known, len(schemas)):
                SchemaHistory(schemas[:count], self.key).check_next(schemas[count], force=False)
        except IncompatibleSchema:
            return False
        return True


@dataclass(frozen=True, slots=True)
class _Storage:
    type: str
    to_column: Callable[[Any], Any] = lambda value: value
    to_field: Callable[[Any], Any] = lambda value: value


_JSON = _Storage("TEXT", lambda value: json.encode(value).decode(), json.decode)
_SCALARS = {
    Boolean: _Storage("INTEGER", to_field=bool),
    Integer: _Storage("INTEGER"),
    Double: _Storage("REAL"),
    Bytes: _Storage("BLOB", base64.b64decode, lambda data: base64.b64encode(data).decode()),
    Scalar: _Storage("TEXT"),  # Decimals too, which a REAL would round.
}


class Layout:
    def __init__(self, definition: Definition, earlier_columns: Mapping[str, str]) -> None:
        self.definition = definition
        self.version = len(definition.schemas)
        self._records = [Schema.parse(schema).record for schema in definition.schemas]
        self._converter = Converter()
        fields = self._records[-1].fields
        others = [name for name in fields if name not in definition.key]
        chosen = [*definition.key, *others][:_MOST_FIELDS]
        self._has_all_fields = len(chosen) == len(fields)
        self._storage = {name: _storage_of(fields[name].type) for name in chosen}
        self.columns = distinct_names(chosen, earlier_columns, taken=_OWN_COLUMNS)
        """By field."""
        self.key_columns = [quoted(self.columns[name]) for name in definition.key]

    def create(self, table: str) -> str:
        columns = [f"{quoted(self.columns[f])} {kept.type}" for f, kept in self._storage.items()]
        columns += [f"{name} {kind}" for name, kind in _OWN_COLUMNS.items()]
        key = ", ".join(self.key_columns)
        return f"CREATE TABLE {quoted(table)} ({', '.join(columns)}, PRIMARY KEY ({key}))"

    def select(self, table: str) -> str:
        return f"SELECT {self._column_list()} FROM {quoted(table)}"

    def put(self, table: str) -> str:
        places = ", ".join("?" * (len(self._storage) + len(_OWN_COLUMNS)))
        return f"REPLACE INTO {quoted(table)} ({self._column_list()}) VALUES ({places})"

    def delete(self, table: str) -> str:
        matches = " AND ".join(f"{column} = ?" for column in self.key_columns)
        return f"DELETE FROM {quoted(table)} WHERE {matches}"

    def row(self, document: Document, version: int, etag: str) -> Row:
        """A document that the columns cannot hold goes whole into `_document`."""
        if version != self.version:
            source, target = self._records[version - 1], self._records[-1]
            try:
                document = self._converter.view(document, source, target)
            except Misfit:
                key = {name: document[name] for name in self.definition.key}
                return [*self._values(key), etag, version, _JSON.to_column(document)]
        whole = None if self._has_all_fields else _JSON.to_column(document)
        return [*self._values(document), etag, self.version, whole]

    def read(self, row: Row) -> tuple[Document, int, str]:
        """The arguments that `row` was made from."""
        *values, etag, version, whole = row
        if whole is not None:
            return json.decode(whole), version, etag
        document = {
            field: None if value is None else storage.to_field(value)
            for (field, storage), value in zip(self._storage.items(), values, strict=True)
        }
        return document, version, etag

    def _values(self, document: Document) -> list[Any]:
        return [
            None if (value := document.get(field)) is None else storage.to_column(value)
            for field, storage in self._storage.items()
        ]

    def _column_list(self) -> str:
        return ", ".join([*(quoted(self.columns[field]) for field in self._storage), *_OWN_COLUMNS])


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def distinct_names(
    wanted: Sequence[str], earlier: Mapping[str, str], taken: Iterable[str]
) -> dict[str, str]:
    """SQLite ignores case, so a name that is in use gets a number. One given earlier is kept."""
    given = {name: earlier[name] for name in wanted if name in earlier}
    used = {name.lower() for name in (*taken, *given.values())}
    # All the plain names go first, so that no numbered one takes the place of a real `a_2`.
    for name in wanted:
        if name not in given and name.lower() not in used:
            given[name] = name
            used.add(name.lower())
    for name in wanted:
        if name not in given:
            numbered = (f"{name}_{number}" for number in itertools.count(2))
            given[name] = next(other for other in numbered if other.lower() not in used)
            used.add(given[name].lower())
    return given


def _storage_of(kind: Type) -> _Storage:
    branches = [branch for branch in branches_of(kind) if not isinstance(branch, Null)]
    if len(branches) == 1:
        for scalar, storage in _SCALARS.items():
            if isinstance(branches[0], scalar):
                return storage
    return _JSON
