"""What one node asks of another, or of itself. `reply` is the type of each answer."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

from espresso.model import limits
from espresso.model.entries import Entry, Row, Storable
from espresso.model.keys import Key
from espresso.model.partitions import Head, PartitionRecord, Position
from espresso.query.aggregation import Grouping
from espresso.query.filters import Query
from espresso.query.groups import Group
from espresso.query.ranking import Weights, WordCounts
from espresso.replication.messages import Message
from espresso.transactions.messages import Advance, Advanced
from espresso.writes.operations import Result, WriteBatch

ReadSource = Literal["master", "confirmed", "any"]
"""Who may answer a read: the master; an in-sync replica that the coordinator vouches for; or an
in-sync replica as it stands, which may be a little behind."""
Room = Literal["enough", "for deletes", "none"]


class Replicate(Struct, array_like=True, frozen=True, gc=False):
    """What one database's replicas on a node have to tell those on another, at one moment."""

    database: str
    messages: list[tuple[int, Message, bytes]]
    """Each after its partition. An append's entries come last, encoded as they are stored."""


class Found(Struct, array_like=True, frozen=True, gc=False):
    scn: int
    rows: list[Row | None]


class Scanned(Struct, array_like=True, frozen=True):
    scn: int
    """Of the first partition."""
    partitions: list[int]
    found: list[tuple[bytes, Row]]
    """Each row after its sort key."""
    reached: bytes | None
    """The sort key through which the node has looked; None if to the end."""
    index: str | None
    count: int = 0


class Aggregated(Struct, array_like=True, frozen=True):
    groups: list[Group]
    end: str | None
    """The key of the first group that is left out, if any is."""
    index: str | None


class IndexProgress(Struct, frozen=True):
    replicas: int
    done: float
    """How many replicas' worth of the work is done."""
    unready: set[int]


class Unmigrated(Struct, frozen=True):
    """A document that the latest schema cannot hold whole, and why."""

    key: Key
    schema: int
    detail: str


class Migrated(Struct, frozen=True):
    rewritten: int
    left: list[Unmigrated]
    next: bytes | None
    """The key at which to go on; None at the partition's end."""


class Health(Struct, frozen=True):
    """What a node tells the others of its disk, its clock and the writes that it refuses."""

    room: Room = "enough"
    lacking: int = 0
    """The bytes that must be freed on its disk."""
    clock_error: int = 0
    """The seconds that its clock is ahead of its peers', or behind; 0 if they agree."""
    most_databases: int | None = None
    refusals: dict[str, dict[int, str]] = {}
    """By database, the partitions that it is master of and takes no writes for, and why."""
    has_spare: bool = True
    """Whether it has room for background work, such as a backup."""

    @property
    def is_fit_to_master(self) -> bool:
        return self.room == "enough" and not self.clock_error


class Weight(Struct, frozen=True):
    """The answer to `Weigh`."""

    size: int
    rows: int
    """Bytes: of the rows and the log, and of the rows alone."""
    position: Position


class Sequencing(Struct, frozen=True):
    """A node's part in one database's transactions across partitions."""

    transactions: int = 0
    batches: int = 0
    """Those that its present sequencer has committed."""
    queued_bytes: int = 0
    long_locks: int = 0
    """Its masters that have been locked for so long that they ask the sequencer."""


class Archiving(Struct, frozen=True):
    """How one node's archiving of a database is going."""

    lag: float = 0.0
    """For how many seconds it has had something to archive."""
    error: str | None = None


class NodeStatus(Struct, frozen=True):
    """What a node tells the controller, and `status`."""

    down: list[str]
    """The nodes that this one cannot reach."""
    replicas: dict[str, dict[int, tuple[int, int]]]
    """By database and partition, the replica's id and committed SCN."""
    reads: dict[str, int] = {}
    writes: dict[str, int] = {}
    """By database, the documents that this process's replicas have read and written."""
    health: Health = Health()
    sequencing: dict[str, Sequencing] = {}
    """By database."""
    disk_free: int = 0
    disk_size: int = 0
    archiving: dict[str, Archiving] = {}
    """By database."""


class Backlog(Struct, frozen=True):
    """The transactions that a consumer has yet to read."""

    transactions: int
    oldest: int | None
    """The time of the first."""


class SearchedLog(Struct):
    reached: int
    """The search goes on after this SCN."""
    stamped: Entry | None
    """The last entry that it has met which is stamped within the times, without its changes."""
    entries: list[Entry]
    """Those that change any of the rows, without their other changes."""


class SinkProgress(Struct, frozen=True):
    reached: dict[int, Position | None]
    moved_at: float
    differences: list[dict[str, Any]]
    """The settings of tables that differed at the target when it last answered."""


class SinkState(Struct, frozen=True):
    """One replicator instance's part in a sink or a link."""

    breaker: str
    refused: int
    transitions: int
    error: str | None
    progress: dict[str, SinkProgress]
    """By database."""


class Checksum(Struct, frozen=True):
    documents: int
    digest: str


UNREADABLE_REPLICA = Checksum(0, "unreadable")
"""From a replica whose data file SQLite finds damaged. It agrees with no other."""


class _Request(Struct, array_like=True, frozen=True, gc=False, tag=True):
    reply: ClassVar[Any] = None


class DatabaseRequest(_Request, frozen=True):
    database: Annotated[str, Meta(pattern=r"\A\w+\Z")]
    revision: int
    """The node first learns at least this revision of the database's definition."""


class Refresh(DatabaseRequest, frozen=True):
    """Answered once the node goes by this revision."""


class Write(DatabaseRequest, frozen=True):
    reply: ClassVar[Any] = list[Result]
    partition: int
    batch: WriteBatch


class Sequence(DatabaseRequest, frozen=True):
    """A write for the sequencer, since its rows lie in several partitions."""

    reply: ClassVar[Any] = list[Result]
    home: int
    """The partition of its first key."""
    batch: WriteBatch
    needs: list[tuple[int, tuple[Storable, bytes]]]
    """Rows that its operations do not name, each after its partition."""


class Barrier(DatabaseRequest, frozen=True):
    """For the sequencer: an SCN in each partition, such that together they split no transaction."""

    reply: ClassVar[Any] = list[int]


class AdvancePartition(DatabaseRequest, frozen=True):
    """From the sequencer, to a partition's master."""

    reply: ClassVar[Any] = Advanced
    partition: int
    advance: Advance


class AskSequencer(DatabaseRequest, frozen=True):
    """From a partition that has long been locked. The sequencer sends it an `AdvancePartition`."""

    partition: int


class Read(DatabaseRequest, frozen=True):
    reply: ClassVar[Any] = Found
    partition: int
    keys: list[tuple[Storable, bytes]]
    source: ReadSource


class ReadAtOnce(DatabaseRequest, frozen=True):
    """Keys of several partitions. The answer leaves out each that would mean any waiting."""

    reply: ClassVar[Any] = dict[int, Found]
    keys: dict[int, list[tuple[Storable, bytes]]]


class Scan(DatabaseRequest, frozen=True):
    """One page of a list or query, from some partitions."""

    reply: ClassVar[Any] = Scanned
    partitions: Annotated[list[int], Meta(min_length=1)]
    table: Storable
    prefix: bytes
    query: Query
    after: bytes | None
    reverse: bool
    limit: Annotated[int, Meta(ge=1, le=limits.PAGE_DOCUMENTS)]
    counts: bool
    """Whether to count the matches instead."""
    source: ReadSource
    seconds: float = limits.PAGE_SECONDS
    """After so long the node answers with what it has, if that gets the reader any further."""
    weights: Weights | None = None
    """If the order has a search's rank in it."""


class CountWords(DatabaseRequest, frozen=True):
    """What ranking a search needs to know of some partitions."""

    reply: ClassVar[Any] = WordCounts
    partitions: Annotated[list[int], Meta(min_length=1)]
    table: Storable
    prefix: bytes
    search: str
    version: int | None


class Aggregate(DatabaseRequest, frozen=True):
    """One page of groups, over all that a scan would find. The scan's limit counts groups."""

    reply: ClassVar[Any] = Aggregated
    scan: Scan
    grouping: Grouping
    after: str | None


class IndexReport(DatabaseRequest, frozen=True):
    reply: ClassVar[Any] = IndexProgress
    table: int


class Migrate(DatabaseRequest, frozen=True):
    """Has a master rewrite some of a table's old documents, from a key on."""

    reply: ClassVar[Any] = Migrated
    partition: int
    table: Storable
    start: bytes


class SweepClaims(DatabaseRequest, frozen=True):
    """Says that the caller has committed something, so that claims anywhere may be stale."""


class Heads(DatabaseRequest, frozen=True):
    """Where each partition stands, as surely as a read would say."""

    reply: ClassVar[Any] = dict[int, Head]
    partitions: list[int]
    needs_lease: bool = True
    """Without one, a master answers though it cannot commit, and may be out of date."""
    after_locks: bool = False
    """Then no transaction that had a part anywhere before the call has one beyond these heads."""


class ReadLog(DatabaseRequest, frozen=True):
    """Committed entries after these positions. Waits up to `patience` seconds for the first."""

    reply: ClassVar[Any] = dict[int, list[Entry]]
    after: dict[int, Position]
    patience: Annotated[float, Meta(ge=0)]
    most_bytes: Annotated[int, Meta(ge=1)] | None = None
    """For a reader that has room for less than a master would send. One entry always comes."""


class SearchLog(DatabaseRequest, frozen=True):
    """Has a master look through some of its committed entries, for a time or for rows."""

    reply: ClassVar[Any] = SearchedLog
    partition: int
    after: Position
    through: int
    times: tuple[int, int]
    """After the first, through the second."""
    rows: list[tuple[Storable, bytes]]


class PinLog(DatabaseRequest, frozen=True):
    """Keeps each partition's log after an SCN for a while; None lets it go."""

    holder: Storable
    scns: dict[int, Storable | None]


class Backlogs(DatabaseRequest, frozen=True):
    """What lies after each position. None if the log does not go back that far."""

    reply: ClassVar[Any] = dict[int, Backlog | None]
    after: dict[int, Position]


class Records(DatabaseRequest, frozen=True):
    """For a node that cannot reach the coordinator, and so asks its peers."""

    reply: ClassVar[Any] = dict[int, PartitionRecord]


class HandOver(DatabaseRequest, frozen=True):
    """Asks masters to promote these slaves, once the writes under way have committed."""

    successors: dict[int, str]


class LogEnd(DatabaseRequest, frozen=True):
    """How much a replica would keep if it were promoted."""

    reply: ClassVar[Any] = Position
    partition: int


class PauseApply(DatabaseRequest, frozen=True):
    """Has a replica stop applying for a moment, and say how far its rows may have got."""

    reply: ClassVar[Any] = int
    partition: int


class ComputeChecksum(DatabaseRequest, frozen=True):
    """The checksum of a replica's documents as they were at `scn`."""

    reply: ClassVar[Any] = Checksum
    partition: int
    scn: int


class Weigh(DatabaseRequest, frozen=True):
    """How much the master's rows and log take, at a position that it has reached."""

    reply: ClassVar[Any] = Weight
    partition: int
    needs_lease: bool = True


class HealthReport(_Request, frozen=True):
    """The caller's health. The answer is the other node's wall clock."""

    reply: ClassVar[Any] = Storable
    node: str
    health: Health


class GetStatus(_Request, frozen=True):
    reply: ClassVar[Any] = NodeStatus


class SinkReport(_Request, frozen=True):
    reply: ClassVar[Any] = dict[str, SinkState]


class AwaitToken(_Request, frozen=True):
    """Answered once the node knows the token of this name to have this hash, or to be gone."""

    name: str
    hash: str | None


class FlushArchive(_Request, frozen=True):
    """Has the node archive what its masters have committed. The database may be deleted."""

    reply: ClassVar[Any] = dict[int, Position]
    database: str


class Drain(_Request, frozen=True):
    reply: ClassVar[Any] = dict[str, list[int]]
    draining: bool


Request = (
    Refresh
    | Write
    | Sequence
    | Barrier
    | AdvancePartition
    | AskSequencer
    | Read
    | ReadAtOnce
    | Scan
    | CountWords
    | Aggregate
    | IndexReport
    | Migrate
    | SweepClaims
    | Heads
    | ReadLog
    | SearchLog
    | PinLog
    | Backlogs
    | Records
    | HandOver
    | LogEnd
    | PauseApply
    | ComputeChecksum
    | Weigh
    | HealthReport
    | GetStatus
    | SinkReport
    | AwaitToken
    | FlushArchive
    | Drain
)
