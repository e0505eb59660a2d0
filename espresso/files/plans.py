"""Decides how a file goes into a table: where its rows are, and what a missing table looks like.

A missing table is designed from a first pass over the whole file, so a file that cannot be read
creates none. JSON for a table with keys of its own is read once, as it comes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from espresso.files import tables
from espresso.files.avro import AvroSource
from espresso.files.batches import Batch, Batcher
from espresso.files.csv.source import CsvSource
from espresso.files.json_rows import JsonFile
from espresso.files.keys import USUAL_KEYS, has_generated_key, key_prefix
from espresso.files.options import ImportOptions, option
from espresso.files.parquet import ParquetSource
from espresso.files.readers import InputFile
from espresso.files.sources import InputRow, TypedSource
from espresso.files.tables import UNWRAPPED, Design, TableShape
from espresso.files.unwrapping import DYNAMO_ITEM, Unwrapper, export_of, rows_of_export
from espresso.model.errors import BadRequest, Conflict, InvalidDocument
from espresso.model.keys import KeyShape
from espresso.schema import Schema
from espresso.schema.avro.errors import shorten

WHOLE_OBJECT = "."
"""The `rows` of a file whose one object is itself the row."""


class Plan(Protocol):
    """A file that is ready to be loaded."""

    @property
    def table(self) -> TableShape: ...

    @property
    def notes(self) -> Sequence[str]:
        """Sentences on what was chosen or changed. Reading the batches may add some."""

    def batches(self) -> Iterator[Batch]: ...


class FilePlan:
    """The `Plan` for a file. Making it may read the whole file, so it blocks."""

    def __init__(
        self, file: InputFile, name: str, existing: TableShape | None, options: ImportOptions
    ) -> None:
        _check_key(options.key, existing)
        if not _is_read_once(existing):
            file.keep()
        self._source = (_JsonRows if file.format == "JSON" else _TypedRows)(file, existing, options)
        self._design = Design(existing, []) if existing else self._source.design(name)
        self.table = self._design.table
        is_generated = has_generated_key(self.table.key, self.table.schema())
        prefix = key_prefix(file.digest(), self._source.path) if is_generated else None
        if existing is None:
            trial = Batcher(self.table, options.date_order, prefix)
            if not trial.has_rows(self._source.rows(self.table)) and file.format == "CSV":
                raise InvalidDocument(
                    "The file has a header and no rows, so no table was created. With curl, send "
                    "a file as --data-binary @file.csv, since -d drops its line ends."
                )
        self._batcher = Batcher(self.table, options.date_order, prefix)

    @property
    def notes(self) -> list[str]:
        return [*self._design.notes, *self._source.notes, *self._batcher.respeller.notes]

    def batches(self) -> Iterator[Batch]:
        return self._batcher.batches(self._source.rows(self.table))


def _is_read_once(existing: TableShape | None) -> bool:
    """Designing a table takes a pass of its own, and so does the digest for generated keys."""
    return existing is not None and not has_generated_key(existing.key, existing.schema())


def _check_key(key: Sequence[str] | None, existing: TableShape | None) -> None:
    if key is None:
        return
    if not (all(key) and 0 < len(set(key)) == len(key) <= KeyShape.MOST_PARTS):
        raise BadRequest(f"Give {option('key')} 1 to {KeyShape.MOST_PARTS} different fields.")
    if existing and tuple(key) != existing.key:
        raise Conflict(
            f"The table '{existing.name}' has the key ({', '.join(existing.key)}), which cannot "
            f"change. Leave out {option('key')}, or import into a new table."
        )


class _JsonRows:
    """A JSON file's rows, unwrapped if they are to be."""

    def __init__(
        self, file: InputFile, existing: TableShape | None, options: ImportOptions
    ) -> None:
        self._json = JsonFile(file, options.encoding)
        self._options = options
        self._unwraps = options.unwrap
        if options.unwrap is None:
            self._unwraps = existing is None or UNWRAPPED in existing.declared
        self._advice: list[str] = []
        self.path = options.rows or self._find_rows(existing.key if existing else options.key)
        if self.path == WHOLE_OBJECT:
            self.path = None
        self._unwrapper = Unwrapper(self.path)

    @property
    def notes(self) -> list[str]:
        notes = [*self._advice, *self._unwrapper.notes]
        if self.path is not None:
            others = ", ".join(f"'{shorten(name)}'" for name in self._json.left_out)
            left_out = f", and left out {others} beside them" if others else ""
            notes.insert(0, f"Read the rows under '{shorten(self.path)}'{left_out}.")
        return notes

    def design(self, name: str) -> Design:
        design = tables.open_table(name, self._options.key, self.rows(None))
        if self._unwrapper.exports or (self.path and not self._options.rows):
            declared = design.table.declared | {UNWRAPPED: True}
            return replace(design, table=replace(design.table, declared=declared))
        return design

    def rows(self, table: TableShape | None) -> Iterator[InputRow]:
        rows = self._json.rows(self.path)
        if self._unwraps:
            self._unwrapper = Unwrapper(self.path)
            return self._unwrapper.rows(rows)
        return self._with_advice(rows) if self._options.unwrap is None else rows

    def _with_advice(self, rows: Iterator[InputRow]) -> Iterator[InputRow]:
        if first := next(rows, None):
            if isinstance(first[1], bytes) and (export := export_of(first[1], self.path)):
                self._advice.append(
                    f"The rows look like {export}. {option('unwrap', True)} unwraps them."
                )
            yield first
            yield from rows

    def _find_rows(self, key: Sequence[str] | None) -> str | None:
        """An object that has the key is a row, whatever arrays it has."""
        outline = self._json.outline
        known = rows_of_export(outline)
        if known and self._unwraps:
            return known
        paths = [path for path, objects in outline.arrays.items() if objects]
        if not paths or outline.members == {DYNAMO_ITEM}:
            return None
        path = shorten(known or max(paths, key=outline.arrays.__getitem__))
        flag = option("rows", path)
        has_key = outline.members.issuperset(key) if key else outline.members & {*USUAL_KEYS}
        if has_key or (known and self._options.unwrap is False):
            if not key:
                self._advice.append(f"The file is one row. {flag} would read those under '{path}'.")
            return None
        others = ", ".join(f"'{shorten(other)}'" for other in paths[:5] if shorten(other) != path)
        raise InvalidDocument(
            f"The file is one object, and the rows are under '{path}'"
            + (f" or else {others}" if others else "")
            + f". Give {option('unwrap', True) + ' or ' if known else ''}{flag}. "
            f"To store the object as one document, give {option('rows', WHOLE_OBJECT)} instead."
        )


class _TypedRows:
    """The rows of a file that has columns or a schema."""

    path = None

    def __init__(
        self, file: InputFile, existing: TableShape | None, options: ImportOptions
    ) -> None:
        if options.rows:
            raise BadRequest(
                f"This file is {file.format}. Leave out {option('rows')}, which is for JSON."
            )
        self._key = options.key
        self._is_text = file.format == "CSV"
        self._own_schema: Schema | None = None
        self._source = _typed_source(file, options, _is_read_once(existing))

    @property
    def notes(self) -> Sequence[str]:
        return self._source.notes

    def design(self, name: str) -> Design:
        schema = self._source.schema()
        design = tables.typed_table(
            name, self._key, schema, self._source.rows, is_text=self._is_text
        )
        # A key that was given may have made a column text, and then only the table's schema fits.
        self._own_schema = None if self._key and self._is_text else schema
        return design

    def rows(self, table: TableShape) -> Iterator[InputRow]:
        schema = table.schema()
        if has_generated_key(table.key, schema):
            schema = tables.with_optional_key(table)
        return self._source.rows(self._own_schema or schema)


def _typed_source(file: InputFile, options: ImportOptions, is_read_once: bool) -> TypedSource:
    if file.format == "CSV":
        return CsvSource(file.seekable(), options)
    if file.format == "Avro":
        return AvroSource(file.stream() if is_read_once else file.seekable())
    return ParquetSource(file.seekable())
