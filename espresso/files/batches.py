"""Turns rows into writes, and gathers those into requests.

Only a row's key is decoded here, unless it needs respelling or may have expired. The server checks
the rest.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, cast

import msgspec

from espresso.client import Put
from espresso.client.values import key_parts
from espresso.files.keys import FieldReader, generated_key
from espresso.files.rejections import too_large
from espresso.files.respelling import Respeller
from espresso.files.sources import InputRow
from espresso.files.tables import TableShape
from espresso.model import limits
from espresso.model.errors import InvalidDocument, Refused
from espresso.model.json_text import compact_json, parse_json
from espresso.query.expiry_field import expiry_in
from espresso.query.steps import Steps, steps_of

_BATCH_ROWS = 2000
_BATCH_BYTES = limits.MIB - len('{"operations":[]}')
"""Keeps a request within what nginx takes by default, unless one row is larger by itself."""


@dataclass(slots=True)
class Batch:
    """The rows of one bulk request."""

    rows: list[tuple[str, Put | Refused]] = field(default_factory=list)
    """Each row's location in the file, and its write or the reason that it has none."""
    keys: set[object] = field(default_factory=set)
    size: int = 0
    expired: set[str] = field(default_factory=set)
    """The locations of the rows whose own time to expire has passed."""

    def try_to_add(self, location: str, row: Put | Refused) -> bool:
        """An empty batch takes any row."""
        if isinstance(row, Put):
            size = len(msgspec.json.encode(row)) + len(",")
            if self.size and self.size + size > _BATCH_BYTES:
                return False
            self.keys.add(row.key)
            self.size += size
        self.rows.append((location, row))
        return True

    @property
    def is_full(self) -> bool:
        return len(self.rows) >= _BATCH_ROWS or self.size >= _BATCH_BYTES


class Batcher:
    """Makes the batches for one table."""

    def __init__(self, table: TableShape, date_order: str | None, key_prefix: str | None) -> None:
        """With `key_prefix`, a row that has no key gets a generated one."""
        schema = table.schema()
        self.respeller = Respeller(schema, date_order)
        self._table = table.name
        self._schema = schema
        self._expiry_steps = table.expires_field and steps_of(schema, table.expires_field)
        self._shape = schema.key_shape(table.key)
        self._key_fields = FieldReader(table.key)
        self._key_prefix = key_prefix

    def batches(self, rows: Iterable[InputRow]) -> Iterator[Batch]:
        """If the file is damaged, the rows before the damage come first, and then the error."""
        batch = Batch()
        try:
            for number, (location, data) in enumerate(rows, 1):
                row = self._put_of(data, number)
                while not batch.try_to_add(location, row):
                    yield batch
                    batch = Batch()
                if self._expiry_steps and self._has_expired(row, self._expiry_steps):
                    batch.expired.add(location)
                if batch.is_full:
                    yield batch
                    batch = Batch()
        except InvalidDocument:
            yield batch
            raise
        yield batch

    def has_rows(self, rows: Iterable[InputRow]) -> bool:
        """Whether the file has rows. Refuses it if its new table would reject every one."""
        first = None
        for number, (location, data) in enumerate(rows, 1):
            try:
                if isinstance(row := self._put_of(data, number), Refused):
                    raise row
                key = dict(zip(self._shape.names, key_parts(row.key), strict=True))
                self._schema.encode(_document(row) | key)
                return True
            except Refused as refusal:
                first = first or f"{location}: {refusal.detail}"
        if first:
            raise InvalidDocument(f"No row can be stored, so no table was created. At {first}")
        return False

    def _has_expired(self, row: Put | Refused, steps: Steps) -> bool:
        with suppress(Refused):  # The server will say what is wrong with the row.
            expiry = isinstance(row, Put) and expiry_in(_document(row), steps)
            return bool(expiry and expiry <= time.time_ns() // 1000)
        return False

    def _put_of(self, data: bytes | Refused, number: int) -> Put | Refused:
        if isinstance(data, Refused):
            return data
        try:
            data = self.respeller.row(data)
            given = self._key_fields.read(data)
            parts = tuple(
                self._part(index, value, number, data) for index, value in enumerate(given)
            )
            key = self._shape.from_json(parts)
            # A document must not contradict its key, and needs it if it may look like an update.
            if given != parts and (given != (msgspec.UNSET,) or b'"$' in data):
                key_fields = dict(zip(self._shape.names, key, strict=True))
                data = compact_json(parse_json(data) | key_fields)
            if len(data) > limits.DOCUMENT_BYTES:
                data = _compacted(data)
        except Refused as refusal:
            return Refused(refusal.detail)  # The original's traceback would keep the row in memory.
        return Put(self._table, key, msgspec.Raw(data))

    def _part(self, index: int, value: object, number: int, row: bytes) -> object:
        if value is None or value is msgspec.UNSET:
            if self._key_prefix:
                return generated_key(self._key_prefix, number)
            name = self._shape.names[index]
            advice = "Give it a value."
            for other in parse_json(row):
                if other != name and other.casefold() == name.casefold():
                    advice = f"Case counts in names, so rename the file's '{other}' to '{name}'."
            raise InvalidDocument(f"The key field '{name}' is missing or null. {advice}")
        if type(value) in (int, Decimal) and self._shape.types[index] == "string":
            self.respeller.note(self._shape.names[index], value, str(value))
            return str(value)
        return float(value) if type(value) is Decimal else value


def _document(put: Put) -> Any:
    return parse_json(cast(msgspec.Raw, put.document))


def _compacted(data: bytes) -> bytes:
    if len(data := msgspec.json.format(data, indent=-1)) > limits.DOCUMENT_BYTES:
        raise too_large()
    return data
