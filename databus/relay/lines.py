"""The lines of a change stream."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import json

from espresso.model.entries import DROPS, Change, Entry, Row, dropped_table
from espresso.model.errors import EspressoError
from espresso.model.versions import etag_of
from espresso.schema.catalog import Catalog, Table

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_encode_lines = json.Encoder().encode_lines


@dataclass(frozen=True, slots=True)
class Rendition:
    """All that decides how an entry looks. Consumers that agree on this share its bytes."""

    catalog: Catalog
    tables: frozenset[str] | None
    before: bool

    def shows(self, table: str) -> bool:
        return self.tables is None or table in self.tables


def entry_lines(partition: int, entry: Entry, rendition: Rendition) -> bytes:
    """Empty for a marker, and for a transaction that the filter leaves nothing of."""
    catalog = rendition.catalog
    lines: list[dict[str, Any]] = []
    changes = []
    for change in entry.changes:
        if table := catalog.by_id.get(change.row.table):
            if rendition.shows(table.name):
                changes.append(_change(table, change, rendition.before))
        elif change.row.table == DROPS:
            name = catalog.dropped[dropped_table(change.row)]
            if rendition.shows(name):
                lines.append(
                    {
                        "type": "table_dropped",
                        "partition": partition,
                        "scn": entry.scn,
                        "table": name,
                    }
                )
    if changes:
        lines.append(
            {
                "type": "transaction",
                "partition": partition,
                "scn": entry.scn,
                "time": _EPOCH + timedelta(microseconds=entry.time),
                "origin": entry.datacenter,
                "changes": changes,
            }
        )
    return _encode_lines(lines)


def empty_snapshot(partition: int, history: int) -> bytes:
    """Opens a partition whose whole log follows."""
    about = {"partition": partition, "id": f"{history:016x}-0", "scn": 0}
    return _encode_lines([{"type": "snapshot_begin", **about}, {"type": "snapshot_end", **about}])


def checkpoint(cursor: str, caught_up: bool) -> bytes:
    return _encode_lines([{"type": "checkpoint", "cursor": cursor, "caught_up": caught_up}])


def error(failure: EspressoError) -> bytes:
    return _encode_lines([{"type": "error", **failure.to_problem()}])


def _change(table: Table, change: Change, with_before: bool) -> dict[str, Any]:
    row = change.row
    document, version = _read(table, row)
    described = {
        "op": "delete" if row.body is None else "put",
        "table": table.name,
        "key": table.schemas.key.decode(row.key),
        "etag": etag_of(row.version),
        "schema_version": version,
        "document": document,
    }
    if with_before and table.before_images:
        described["before"] = _read(table, change.before)[0]
    return described


def _read(table: Table, row: Row | None) -> tuple[Any, int]:
    if row is None or row.body is None:
        return None, len(table.schemas.schemas)
    return table.schemas.read(row.schema, row.body)
