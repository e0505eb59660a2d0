"""A database's definition at one revision, compiled for use. A change makes a new object."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from espresso.model.entries import DROPS, Row, dropped_table
from espresso.model.errors import TableNotFound, Unavailable
from espresso.model.expiry import Reprieve
from espresso.model.field_groups import FieldGroup
from espresso.schema.history import SchemaHistory


@dataclass(frozen=True, slots=True)
class Table:
    id: int
    """Never used again, so rows of a dropped table cannot show in a new one of its name."""
    name: str
    schemas: SchemaHistory
    before_images: bool = False
    ttl_seconds: int | None = None
    indexes: Mapping[str, int] = field(default_factory=dict)
    """Each indexed field, and its index's id."""
    search: tuple[str, ...] = ()
    search_index: int = 0
    reprieves: tuple[Reprieve, ...] = ()
    expires_field: str | None = None
    compound_indexes: Mapping[tuple[str, ...], int] = field(default_factory=dict)
    """The fields of each index that has several, and its id."""
    language: str | None = None
    """Whose stemmer the search uses."""
    unique: tuple[tuple[FieldGroup, int], ...] = ()
    """Each set of unique fields, and its id."""
    unique_build: int = 0
    """Rises whenever older documents may lack claims."""

    @property
    def index_ids(self) -> dict[FieldGroup, int]:
        """The indexes of both kinds."""
        return dict([*self.indexes.items(), *self.compound_indexes.items()])

    def is_live(self, row: Row, now: int) -> bool:
        """Whether this is a document that may be shown."""
        return row.body is not None and (not row.is_due(now) or self.has_reprieved(row))

    def has_reprieved(self, row: Row) -> bool:
        return any(reprieve.saves(row) for reprieve in self.reprieves)


class Catalog:
    """The tables of one database by name and by id, and the names of those dropped."""

    def __init__(
        self, database: str, tables: Iterable[Table], dropped: Mapping[int, str], partitions: int
    ) -> None:
        self.database = database
        self.by_id = {table.id: table for table in tables}
        self.by_name = {table.name: table for table in self.by_id.values()}
        self.dropped = dropped
        self.partitions = partitions

    def named(self, name: str) -> Table:
        if table := self.by_name.get(name):
            return table
        raise TableNotFound(
            f"The database '{self.database}' has no table {name!r:.80}. "
            f"GET /_schemas/{self.database} lists its tables."
        )

    def numbered(self, table_id: int) -> Table:
        if table := self.by_id.get(table_id):
            return table
        if name := self.dropped.get(table_id):
            raise TableNotFound(f"The table '{name}' has just been deleted.")
        raise TableNotFound(f"The database '{self.database}' has no table number {table_id}.")

    def require_not_dropped(self, table_id: int) -> None:
        """For a read by a node that has yet to hear of a drop. The rows may be partly erased."""
        if table_id not in self.dropped:
            return
        if (name := self.dropped[table_id]) in self.by_name:
            raise Unavailable(f"The table '{name}' has just been deleted and made again. Retry.")
        raise TableNotFound(f"The table '{name}' has just been deleted.")

    def is_live(self, row: Row, now: int) -> bool:
        table = self.by_id.get(row.table)
        return table.is_live(row, now) if table else row.body is not None and not row.is_due(now)

    def predates(self, row: Row) -> bool:
        """Whether the row was written under a later revision than this one."""
        table = self.by_id.get(row.table)
        if row.table == DROPS:
            return dropped_table(row) not in self.dropped
        if table is None:
            return row.table > 0 and row.table not in self.dropped
        return row.body is not None and row.schema not in table.schemas
