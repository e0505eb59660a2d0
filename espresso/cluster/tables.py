"""How a table's record changes. No I/O.

An index has an id that is never used again. It keeps it for as long as its terms stay the same, so
a compatible change of schema rebuilds nothing.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, structs

from espresso.cluster.records import TableRecord
from espresso.model.errors import (
    BadRequest,
    Conflict,
    IncompatibleSchema,
    InvalidQuery,
    InvalidSchema,
)
from espresso.query import FieldPath
from espresso.schema import Schema, SchemaHistory

_MOST_INDEXES = 32
_MOST_TTL_SECONDS = 100 * 365 * 86_400

Fields = Annotated[
    tuple[Annotated[str, Meta(max_length=1024)], ...], Meta(max_length=_MOST_INDEXES)
]


class TableSettings(Struct, forbid_unknown_fields=True):
    """What is left out keeps its value."""

    key: tuple[str, ...] | None = None
    schema: Any = None
    before_images: bool | None = None
    indexes: Fields | None = None
    search: Fields | None = None
    ttl_seconds: Annotated[int, Meta(ge=1, le=_MOST_TTL_SECONDS)] | UnsetType | None = UNSET


def new_table(id: int, settings: TableSettings, schema: Schema | None) -> TableRecord:
    if schema is None or settings.key is None:
        raise BadRequest('A new table needs both "key" and "schema".')
    schema.key_shape(settings.key)
    return _with_settings(TableRecord(id, settings.key, (schema.id,)), settings, schema)


def changed_table(
    name: str,
    table: TableRecord,
    schemas: Mapping[int, Schema],
    settings: TableSettings,
    schema: Schema | None,
    force: bool,
) -> TableRecord:
    if settings.key not in (None, table.key):
        raise Conflict(
            f"The key of '{name}' is ({', '.join(table.key)}), and that cannot change. "
            "Create another table and import an export of this one."
        )
    if settings.indexes is None:
        settings = structs.replace(settings, indexes=tuple(table.indexes))
    if settings.search is None:
        settings = structs.replace(settings, search=table.search)
    if schema and schema.id not in table.schemas:
        _history(table, schemas).check_next(schema, force=force)
        schemas = {**schemas, schema.id: schema}
        table = with_schemas(table, (*table.schemas, schema.id), schemas)
    return _with_settings(table, settings, schemas[table.schemas[-1]])


def with_schemas(
    table: TableRecord, ids: tuple[int, ...], schemas: Mapping[int, Schema]
) -> TableRecord:
    """Gives a new id to each index whose terms change, and leaves out those whose field is gone."""
    before, after = schemas[table.schemas[-1]], schemas[ids[-1]]
    is_compatible = before is after
    with suppress(IncompatibleSchema):
        if not is_compatible and (table.indexes or table.search):
            SchemaHistory([before], table.key).check_next(after, force=False)
            is_compatible = True

    def is_unchanged(name: str) -> bool:
        return (
            is_compatible and FieldPath(before, name).signature == FieldPath(after, name).signature
        )

    indexes = [name for name in table.indexes if _path(after, name)]
    search = [name for name in table.search if (path := _path(after, name)) and path.is_text]
    kept = structs.replace(
        table,
        schemas=ids,
        indexes={name: table.indexes[name] for name in indexes if is_unchanged(name)},
        search=table.search if is_compatible else (),
    )
    return _with_indexes(kept, indexes, search)


def _with_settings(table: TableRecord, settings: TableSettings, latest: Schema) -> TableRecord:
    indexes, search = settings.indexes or (), settings.search or ()
    try:
        paths = {name: FieldPath(latest, name) for name in (*indexes, *search)}
    except InvalidQuery as error:
        raise InvalidSchema(f'In "indexes" or "search": {error.detail}', **error.extra) from None
    for name in search:
        if not paths[name].is_text:
            raise InvalidSchema(f"The field '{name}' is no text to search. Index it.", field=name)
    if settings.before_images is not None:
        table = structs.replace(table, before_images=settings.before_images)
    if settings.ttl_seconds is not UNSET:
        table = structs.replace(table, ttl_seconds=settings.ttl_seconds)
    return _with_indexes(table, indexes, search)


def _with_indexes(table: TableRecord, fields: Sequence[str], search: Sequence[str]) -> TableRecord:
    last, indexes = table.last_index, {}
    for name in dict.fromkeys(fields):
        indexes[name] = table.indexes.get(name) or (last := last + 1)
    searched, search_index = tuple(dict.fromkeys(search)), 0
    if searched:
        search_index = table.search_index if searched == table.search else (last := last + 1)
    return structs.replace(
        table, indexes=indexes, search=searched, search_index=search_index, last_index=last
    )


def _history(table: TableRecord, schemas: Mapping[int, Schema]) -> SchemaHistory:
    return SchemaHistory([schemas[id] for id in table.schemas], table.key)


def _path(schema: Schema, name: str) -> FieldPath | None:
    try:
        return FieldPath(schema, name)
    except InvalidQuery:
        return None
