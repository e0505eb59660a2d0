"""The records in the coordinator, and their paths. Each is JSON, under a format number."""

from typing import Annotated, Any, Literal, TypeVar

from msgspec import DecodeError, Meta, Raw, Struct, json, structs

from espresso.coordination.interface import Set
from espresso.model.errors import SetupError
from espresso.model.expiry import Reprieve
from espresso.model.field_groups import FieldGroup
from espresso.model.formats import require_format
from espresso.model.partitions import PartitionRecord, Position

FORMAT = 2
"""Format 1 lacks some fields. Their defaults say what its records meant."""

CLUSTER = "cluster"
IDENTITY_PATH = f"{CLUSTER}/identity"
CONTROLLER_PATH = f"{CLUSTER}/controller"
RETENTION_PATH = f"{CLUSTER}/retention"
NODES = "nodes"
LIVE = "live"
FOLDERS = "folders"
DATABASES = "databases"
PARTITIONS = "partitions"
BACKUPS = "backups"
ROUNDS = "rounds"
SCRUBS = "scrubs"
MEMBERS = "members"
ASSIGNMENTS = "assignments"
CHECKPOINTS = "checkpoints"
WATERMARKS = "watermarks"
LINKS = "links"
SINKS = "sinks"
TOKENS = "tokens"
PER_DATABASE = (BACKUPS, ROUNDS, SCRUBS, ASSIGNMENTS, CHECKPOINTS, WATERMARKS)
"""Folders whose names start with a database's id, and are tidied some time after its deletion."""

EVERY_DATABASE = "*"
DEFAULT_REPLICAS = 3

Record = TypeVar("Record")
Role = Literal["read", "write", "link", "admin"]
ScrubKind = Literal["replicas", "backups"]
Seconds = Annotated[float, Meta(gt=0, le=86_400)]
Setting = Literal[
    "ttl_seconds", "expires_field", "indexes", "unique", "search", "language", "before_images"
]
SettingValue = bool | int | str | tuple[FieldGroup, ...] | None
Placement = tuple[tuple[str, ...], ...]
"""For each partition, the nodes that should hold it. The preferred master comes first."""


class Identity(Struct, frozen=True):
    cluster: str
    datacenter: str


class ControllerRecord(Struct, frozen=True):
    """The controller's term. Each of its commits checks this record's version."""

    node: str
    process: int
    version: int
    """The same number as the coordinator's version of this record."""


class NodeRecord(Struct, frozen=True):
    """Outlives the process, so that a node that is down is still known."""

    url: str
    zone: str
    roles: tuple[str, ...]
    is_leaving: bool = False


class FolderRecord(Struct, frozen=True):
    """Never removed, since the folder of a removed node may be started again."""

    uses: int


class LiveRecord(Struct, frozen=True):
    """Ephemeral."""

    folder: int
    process: int
    is_draining: bool = False
    secret_check: str = ""
    """The same on all nodes that have the same admin secret, which cannot be had from it."""
    format: int = 1
    """The newest that the process reads. It stops if it meets a record of a newer one."""


class FormerValue(Struct, array_like=True, frozen=True):
    value: SettingValue
    until: int
    """When it was last replaced, in microseconds."""


class SettingsHistory(Struct, frozen=True, omit_defaults=True):
    """What a table's settings were, by which a link tells where a change of them applies."""

    created: int = 0
    clock: int = 0
    """The latest time that was used here or heard over a link. The next change takes a later."""
    former: dict[Setting, tuple[FormerValue, ...]] = {}
    """Newest first."""
    reverted: int = 0
    """When an earlier schema was last made the latest, here or where a link comes from."""


class TableRecord(Struct, frozen=True):
    id: int
    key: tuple[str, ...]
    schemas: tuple[int, ...]
    before_images: bool = False
    ttl_seconds: int | None = None
    indexes: tuple[tuple[FieldGroup, int], ...] | dict[str, int] = ()
    """Each index's fields, and its id. Format 1 has an object. Read it through `index_ids`."""
    search: tuple[str, ...] = ()
    search_index: int = 0
    last_index: int = 0
    settings_history: SettingsHistory = SettingsHistory()
    reprieves: tuple[Reprieve, ...] = ()
    """Oldest first."""
    expires_field: str | None = None
    retired: dict[int, int] = {}
    """Each retired version, and its successor: the version that was the latest at the time."""
    language: str | None = None
    unique: tuple[tuple[FieldGroup, int], ...] = ()
    """Each set of unique fields, and the id under which its values are claimed."""
    unique_build: int = 0
    """Rises whenever older documents may lack claims."""
    implied_indexes: tuple[tuple[FieldGroup, int], ...] = ()
    """The index of each such set that `indexes` does not name."""

    @property
    def index_ids(self) -> dict[FieldGroup, int]:
        return dict(self.indexes.items() if isinstance(self.indexes, dict) else self.indexes)

    @property
    def all_index_ids(self) -> dict[FieldGroup, int]:
        return self.index_ids | dict(self.implied_indexes)

    @property
    def unique_ids(self) -> dict[FieldGroup, int]:
        return dict(self.unique)

    @property
    def has_expiry(self) -> bool:
        return bool(self.ttl_seconds or self.expires_field)


class DatabaseRecord(Struct, frozen=True):
    """Filed under a random id and never removed, so its version only ever rises."""

    name: str
    replicas: int
    min_in_sync: int | None
    placement: Placement
    nodes: tuple[str, ...]
    """Those that the placement was made for. While they stay the same, it stays as it is."""
    tables: dict[str, TableRecord] = {}
    dropped: dict[int, str] = {}
    datacenters: tuple[str, ...] = ()
    """Those that it has ever been linked with, and its own. If any, tombstones stay for good."""
    inbound: tuple[str, ...] = ()
    """The links that lead here, as far as their sources have said."""
    is_restored: bool = False
    """Its partitions start from their seeds, not empty."""
    is_copy: bool = False
    """Restored under a new name. It crosses only the links that name it."""
    replicas_follow_nodes: bool = False
    """Nobody chose `replicas`, so the controller raises it as nodes join."""
    first_replicas: int = 0
    """The count that it began with. One that follows the nodes never falls below this."""
    is_deleted: bool = False
    """A node erases its data on reading this, and never because a record seems to be missing."""
    deleted_at: float = 0.0
    created_at: int = 0
    revised_at: int = 0
    """When its tables or settings last changed. Both are in microseconds, and 0 in format 1."""

    def fewest_replicas(self) -> int:
        """How few storage nodes may be left."""
        if self.replicas_follow_nodes:
            return max(self.first_replicas, self.min_in_sync or 1)
        return self.replicas

    def with_table(self, name: str, table: TableRecord) -> "DatabaseRecord":
        return structs.replace(self, tables={**self.tables, name: table})

    def schema_ids(self) -> set[int]:
        return {schema for table in self.tables.values() for schema in table.schemas}

    def next_table_id(self) -> int:
        return max([0, *(table.id for table in self.tables.values()), *self.dropped]) + 1


class Watermarks(Struct, frozen=True):
    committed: dict[int, Position]
    """By partition, how far it was committed some seconds ago."""


class Backup(Struct, frozen=True):
    id: str
    history: int
    scn: int
    round: str
    """The last round that it serves. It holds all of that round's writes, unless that is timed."""
    revision: int
    has_bootstrap: bool = False
    is_on_demand: bool = False
    """Taken for a reader or a replica, and not because its round called for it."""
    size: int = 0
    """Of the stored image; 0 in format 1."""


class Seed(Struct, frozen=True):
    """The backup that a partition of a restored database starts from."""

    location: str
    backup: str


class ExportedFile(Struct, frozen=True):
    table: str
    name: str
    records: int
    sha256: str


class Export(Struct, frozen=True):
    """One partition's share of a snapshot."""

    round: str
    scn: int
    files: tuple[ExportedFile, ...]


class Gap(Struct, array_like=True, frozen=True):
    """Entries from between these times were trimmed from a log before they were archived."""

    since: int
    until: int


class PartitionBackups(Struct, frozen=True, omit_defaults=True):
    """Which backups a partition has, and which it needs."""

    announced: tuple[Backup, ...] = ()
    """The newest few, newest first."""
    superseded: tuple[Backup, ...] = ()
    """Older ones that were taken on demand, and are yet to be removed."""
    wanted: Position | None = None
    """Somebody needs a backup at or after this."""
    export: Export | None = None
    problem: str | None = None
    """Why the last attempt at a backup or snapshot failed."""
    damaged: tuple[str, ...] = ()
    seed: Seed | None = None
    gaps: tuple[Gap, ...] = ()
    """The newest few, newest first."""


class Barrier(Struct, frozen=True):
    """Where a snapshot stands: a place in each partition's log, which split no transaction."""

    positions: tuple[Position, ...]
    time: int
    """Expiry is judged at this moment."""
    revision: int
    """Of a definition that knows every row up to there."""
    is_plain: bool = False
    """It is only the partitions' heads, which will do while no transaction has spanned them."""


class BackupRound(Struct, frozen=True):
    """The latest call for a backup of every partition. Its id is that of the snapshot to come."""

    id: str
    """Empty before the first."""
    started: float
    snapshots: tuple[str, ...] = ()
    """The finished ones, oldest first."""
    number: int = 0
    """Counts the rounds. Their ids come from wall clocks, and need not rise."""
    needs_barrier: bool = False
    """True ever since an image has held a part of a transaction across partitions."""
    barrier: Barrier | None = None
    """Set once in a round, so that a snapshot's file can have only one content."""
    restarts: int = 0
    """How many rounds in a row were given up just before this one."""
    is_timed: bool = False
    """The interval called for it. It makes do with older images, and brings them forward."""
    unasked: tuple[str, ...] = ()
    """The latest rounds that nobody asked for, whose snapshots soon give way to newer ones."""
    is_erased: bool = False
    """It finished, and --log-age has since removed its snapshot."""

    @property
    def takes_barrier(self) -> bool:
        return self.needs_barrier or self.is_timed

    @property
    def is_finished(self) -> bool:
        return not self.id or self.is_erased or self.id in self.snapshots

    def snapshots_after(self, id: str) -> tuple[str, ...]:
        if id in self.snapshots:
            return self.snapshots[self.snapshots.index(id) + 1 :]
        return tuple(other for other in self.snapshots if other > id)


class FormerClock(Struct, array_like=True, frozen=True):
    """What a wall clock would show had it not jumped, and for how long it has been out of use."""

    time: int
    unused: int


class RetentionRecord(Struct, frozen=True):
    """What the controller's retention hands on to the next. Times are in microseconds."""

    clocks: tuple[FormerClock, ...] = ()
    expired_before: int = 0
    """The latest start that its window has had."""


class Scrub(Struct, frozen=True):
    """The background check of one database's replicas, or of its backups. Times are in seconds."""

    since: float
    """When the last pass ended; or, before the first, when the database was first seen."""
    has_finished: bool = False
    after: str = ""
    """The last subject of a pass that is under way."""
    findings: dict[str, str] = {}
    """By subject, what is damaged and the fix."""
    rechecked: float = 0.0
    """When those were last looked at again."""


class MemberRecord(Struct, frozen=True):
    """Ephemeral."""

    job: str
    member: str
    node: str
    partitions: tuple[int, ...]


class Assignment(Struct, frozen=True):
    """How a job's partitions are shared among its members."""

    version: int
    """The same number as the coordinator's version of this record."""
    members: tuple[str, ...]
    owners: dict[int, tuple[str, int]]
    """Each partition's member, and its epoch: the version at which it went to that member."""


class BreakerSettings(Struct, frozen=True, forbid_unknown_fields=True):
    failures: Annotated[int, Meta(ge=1, description="This many in a row open it.")] = 5
    window: Annotated[int, Meta(ge=1, le=1000, description="Calls that the rate covers.")] = 20
    failure_rate: Annotated[float, Meta(gt=0, le=1)] = 0.5
    open_seconds: Annotated[Seconds, Meta(description="Doubles with each failed probe.")] = 1.0
    max_open_seconds: Seconds = 30.0
    timeout_seconds: Seconds = 5.0

    def __post_init__(self) -> None:
        if self.open_seconds > self.max_open_seconds:
            raise ValueError("open_seconds is above max_open_seconds")


class LinkRecord(Struct, frozen=True):
    id: str
    """Random, so that a new link of an old name starts afresh."""
    urls: tuple[str, ...]
    databases: tuple[str, ...]
    token: str | None = None
    breaker: BreakerSettings = BreakerSettings()
    target_cluster: str | None = None
    """The id of the only cluster that it sends to. Set once, when that cluster first answers."""
    trusts_urls: bool = False
    """Whoever first answers at the URLs is the target. Those of format 1 may be out of date."""

    def __repr__(self) -> str:
        return f"<link {self.id}>"  # Never the token.

    def carries(self, database: DatabaseRecord) -> bool:
        return database.name in self.databases or (
            EVERY_DATABASE in self.databases and not database.is_copy
        )


class SinkRecord(Struct, frozen=True):
    id: str
    """Random, so that a new sink of an old name starts afresh."""
    database: str
    """Its name."""
    to: str
    """A URL, which may hold a password."""
    tables: tuple[str, ...] | None = None
    secret: str | None = None
    """What a webhook is signed with, or the password that the URL leaves out."""
    breaker: BreakerSettings = BreakerSettings()
    since: str = "start"
    """As it was given."""
    start: str | None = None
    """The cursor that `since` meant then. None for a copy, which has its own."""
    database_id: str | None = None
    """The only database that it follows. None for a copy, which follows whichever has the name."""
    dropped: tuple[int, ...] = ()
    """The ids of the tables that were dropped before it began."""

    def __repr__(self) -> str:
        return f"<sink {self.id}>"  # Never a secret.

    def follows(self, id: str, database: DatabaseRecord) -> bool:
        return database.name == self.database and self.database_id in (None, id)

    def carries(self, table: str) -> bool:
        return self.tables is None or table in self.tables


class TokenRecord(Struct, frozen=True):
    hash: str
    role: Role
    database: str
    created: float


def link_path(name: str) -> str:
    return f"{LINKS}/{name}"


def sink_path(name: str) -> str:
    return f"{SINKS}/{name}"


def node_path(name: str) -> str:
    return f"{NODES}/{name}"


def live_path(name: str) -> str:
    return f"{LIVE}/{name}"


def folder_path(folder: int) -> str:
    return f"{FOLDERS}/{folder:016x}"


def database_path(database: str) -> str:
    return f"{DATABASES}/{database}"


def name_path(name: str) -> str:
    """Holds the id of the database that has this name."""
    return f"names/{name}"


def schema_path(database: str, schema: int) -> str:
    return f"schemas/{database}-{schema:016x}"


def partition_path(database: str, partition: int) -> str:
    return f"{PARTITIONS}/{database}-{partition}"


def backups_path(database: str, partition: int) -> str:
    return f"{BACKUPS}/{database}-{partition}"


def round_path(database: str) -> str:
    return f"{ROUNDS}/{database}"


def scrub_name(database: str, kind: ScrubKind) -> str:
    return f"{database}-{kind}"


def watermarks_path(database: str) -> str:
    return f"{WATERMARKS}/{database}"


def parse_partition_name(name: str) -> tuple[str, int]:
    database, _, partition = name.partition("-")
    return database, int(partition)


def set_database(database: str, record: DatabaseRecord, revision: int) -> Set:
    return Set(database_path(database), pack(record), revision)


def set_partition(database: str, partition: int, record: PartitionRecord) -> Set:
    """The compare-and-set that makes `record` follow the version before it."""
    return Set(partition_path(database, partition), pack(record), record.version - 1)


class _Envelope(Struct):
    format: int
    record: Raw


def pack(record: Any) -> bytes:
    return json.encode({"format": FORMAT, "record": record})


def unpack(data: bytes, kind: type[Record]) -> Record:
    try:
        envelope = json.decode(data, type=_Envelope)
        require_format("A record in the coordinator", envelope.format, FORMAT)
        return json.decode(envelope.record, type=kind)
    except (DecodeError, UnicodeError, RecursionError):
        # The cause may quote the record, and some records hold secrets.
        raise SetupError(
            f"A record in the coordinator ({kind.__name__}) is damaged, or is not Espresso's. "
            "If it was edited, put back what it held. If not, start a new cluster and use "
            "`espresso restore`."
        ) from None
