"""One batch: the transactions that are locked for together, and then run one after another.

While its locks are held, no row that it has been sent can change. So it runs them through the one
write path as if they lay in one partition, and may pause whenever it likes.
"""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field

from msgspec import structs

from espresso.model import limits
from espresso.model.entries import ANSWERS, CLAIMS, DUPLICATES, Change, Row, RowId
from espresso.model.errors import EspressoError, NotReady, TooLarge
from espresso.model.keys import partition_of
from espresso.schema.catalog import Catalog
from espresso.transactions.messages import Locked, Wanted
from espresso.transactions.parts import BatchName, Part, Span
from espresso.writes.conversion import Conversions, Unfinished
from espresso.writes.decide import Decision, decide, most_bytes_of
from espresso.writes.draft import Context, row_id_of
from espresso.writes.idempotency import answer_key
from espresso.writes.operations import SLICE_BYTES, Operation, Result, RowOperation, WriteBatch

_REPLY_BYTES = 16 * limits.MIB
"""For the rows of unknown size that all of a batch's partitions send."""
_ITEM_BYTES = 1 * limits.KIB
"""A transaction or a key counts this much, so that many small ones also fill a batch."""
_NO_SCN = -1
"""A part's SCN is known only once its partition has logged it."""

Answer = Callable[[list[Result] | Exception], None]


@dataclass(slots=True, eq=False)
class Transaction:
    """A request on its way through the sequencer."""

    writes: WriteBatch | None
    """None in a barrier, which only finds a place in every log that splits no transaction."""
    home: int
    """The partition of its first key, which keeps its idempotency answer."""
    answer: Answer | None
    """None once it has been given."""
    keys: dict[RowId, int] = field(default_factory=dict)
    """The rows that it is known to need, each with its partition."""
    named: Set[RowId] = frozenset()
    """The rows that its operations name."""
    partitions: set[int] = field(default_factory=set)
    sizes: dict[RowId, int] = field(default_factory=dict)
    """The size of each of its rows, as last seen."""
    conversions: Conversions = field(default_factory=Conversions)
    weight: int = 0
    """About the memory that it takes, with its rows."""

    def plan(self, catalog: Catalog, needs: Iterable[tuple[int, RowId]] = ()) -> None:
        """Starts from the rows that its operations name. `needs` are others, such as claims."""
        assert self.writes, "a barrier has no rows"
        self.keys = {
            row_id_of(catalog, operation): partition
            for operation, partition in zip(
                self.writes.operations, self.partition_of_each(catalog), strict=True
            )
        }
        self.named = frozenset(self.keys)
        if self.writes.idempotency:
            self.keys[ANSWERS, answer_key(self.writes.idempotency)] = self.home
        self.extend(needs)

    def extend(self, needs: Iterable[tuple[int, RowId]]) -> None:
        assert self.writes, "a barrier has no rows"
        for partition, row_id in needs:
            self.keys.setdefault(row_id, partition)  # A caller cannot move a row elsewhere.
        self.partitions = {self.home, *self.keys.values()}
        rows = 0 if self.is_too_large else sum(self.sizes.values())
        self.weight = self.writes.size + rows + _ITEM_BYTES * (1 + len(self.keys))

    def partition_of_each(self, catalog: Catalog) -> list[int]:
        """Each operation's. Rows from links and jobs come already sorted by partition."""
        return [
            partition_of(o.key[0], catalog.partitions) if isinstance(o, Operation) else self.home
            for o in (self.writes.operations if self.writes else ())
        ]

    @property
    def is_too_large(self) -> bool:
        read = sum(size for (table, _), size in self.sizes.items() if table != ANSWERS)
        return self.writes is not None and read > most_bytes_of(self.writes)

    def must_have(self, row_id: RowId) -> bool:
        """Whether it reads this row even if it is too large.

        A retry of what has been applied still gets its answer. Links and jobs are never refused,
        and go on without the owners of their claims.
        """
        is_job = self.writes is not None and isinstance(self.writes.operations[0], RowOperation)
        return row_id[0] == ANSWERS or (is_job and (row_id[0] == CLAIMS or row_id in self.named))

    def tell(self, outcome: list[Result] | Exception) -> None:
        answer, self.answer = self.answer, None
        if answer:
            answer(outcome)


@dataclass(slots=True, eq=False)
class Outcome:
    """What has become of a transaction, if its batch commits."""

    transaction: Transaction
    results: list[Result]
    partitions: list[int]
    """The partition of each result."""
    position: int | None
    """Its position in the batch; None if it changed nothing."""
    scns: dict[int, int] = field(default_factory=dict)
    """By partition, as they become known."""

    def tell(self) -> None:
        home, is_read = self.transaction.home, self.position is None
        self.transaction.tell(
            [
                # A replayed answer has the right SCN for the partition that kept it.
                result
                if is_read and partition == home and result.scn > 0
                else structs.replace(result, scn=self.scns[partition])
                for result, partition in zip(self.results, self.partitions, strict=False)
            ]
        )


class Batch:
    """From the request for its locks until it is decided or abandoned."""

    def __init__(self, name: BatchName, transactions: list[Transaction], now: float) -> None:
        self.name, self.transactions, self.started_at = name, transactions, now
        self.wanted: dict[int, dict[RowId, int]] = {}
        """By partition, the keys to lock, each with its allowance."""
        for transaction in transactions:
            self._want(transaction)
        self.unanswered = set(self.wanted)
        self.outcomes: list[Outcome] = []
        self.parts: dict[int, list[Part]] = {}
        self.postponed: list[Transaction] = []
        """The transactions that belong in the next batch."""
        self._locked: dict[int, Locked] = {}
        self._failures: dict[int, EspressoError] = {}
        self._rows: dict[int, dict[RowId, Row | int | None]] = {}
        self._answers: set[RowId] = set()
        """The idempotency answers that it has written. They have no SCNs until it is finished."""
        self._failed_work: Exception | None = None
        self._next = self._time = self._written_bytes = 0

    def request(self, partition: int) -> tuple[list[Wanted], int]:
        """The keys to lock there, and the bytes that its reply may spend on rows."""
        keys = [(*row_id, allowance) for row_id, allowance in self.wanted[partition].items()]
        return keys, _REPLY_BYTES // len(self.wanted)

    def on_locked(self, partition: int, locked: Locked) -> None:
        self.unanswered.remove(partition)
        self._locked[partition], self._time = locked, max(self._time, locked.time)
        self._rows[partition] = dict(zip(self.wanted[partition], locked.rows, strict=True))

    def on_failed(self, partition: int, error: EspressoError) -> None:
        self.unanswered.remove(partition)
        self._failures[partition] = error

    def run(self, context: Context) -> None:
        """Raises `Unfinished` to be called again, after a pause."""
        # A document that one of the masters has seen expire must not come back.
        clock = max([context.clock, *(locked.clock for locked in self._locked.values())])
        work = 0
        while self._next < len(self.transactions):
            if work >= SLICE_BYTES:
                raise Unfinished
            transaction = self.transactions[self._next]
            if error := self._failed_work or self._obstacle(transaction):
                self._failed_work = None
                transaction.tell(error)
            elif self._written_bytes >= limits.TRANSACTION_BYTES or self._is_retry(transaction):
                self.postponed.append(transaction)
            elif transaction.writes is None:
                every = sorted(transaction.partitions)
                self._keep(Outcome(transaction, [Result(200)] * len(every), every, None))
            else:
                self._run_one(transaction, transaction.writes, context, clock)
            self._next, work = self._next + 1, work + transaction.weight

    def do(self, work: Callable[[], None]) -> None:
        """Does the work that `run` asked for. A failure fails only the transaction it is for."""
        try:
            work()
        except Exception as error:
            self._failed_work = error

    def _want(self, transaction: Transaction) -> None:
        for partition in transaction.partitions:
            self.wanted.setdefault(partition, {})
        is_too_large = transaction.is_too_large
        for row_id, partition in transaction.keys.items():
            # Twice the size, or a row that keeps growing would never fit.
            is_needed = not is_too_large or transaction.must_have(row_id)
            allowance = 2 * transaction.sizes.get(row_id, 0) * is_needed
            self.wanted[partition][row_id] = max(allowance, self.wanted[partition].get(row_id, 0))

    def _obstacle(self, transaction: Transaction) -> EspressoError | None:
        for partition in transaction.partitions:
            locked = self._locked.get(partition)
            if locked is None:
                return self._failures.get(partition) or is_slow(partition)
            if locked.no_room and transaction.writes and not transaction.writes.makes_room:
                return EspressoError.from_problem(locked.no_room)
        return None

    def _is_retry(self, transaction: Transaction) -> bool:
        return any(row_id in self._answers for row_id in transaction.keys)

    def _run_one(
        self, transaction: Transaction, writes: WriteBatch, context: Context, clock: int
    ) -> None:
        rows = _LockedRows(transaction, self._rows)
        if transaction.is_too_large and not writes.atomic and len(writes.operations) > 1:
            # The caller sends the rest again, as after any short answer.
            half = writes.operations[: len(writes.operations) // 2]
            transaction.writes = structs.replace(writes, operations=half, has_more=True)
            transaction.sizes.clear()
            transaction.plan(context.catalog)
            self.postponed.append(transaction)
            return
        context = structs.replace(
            context,
            clock=clock,
            last_scn=_NO_SCN,
            last_time=self._time,
            conversions=transaction.conversions,
            forgotten=0,
            origins={id: self._locked[p].history for id, p in transaction.keys.items()},
        )
        try:
            decision: Decision | None = decide(writes, rows, context)
        except _Unsent:
            decision = None
        except Unfinished:
            raise
        except Exception as error:
            # A decision changes nothing, so its failure concerns this request alone.
            transaction.tell(error)
            return
        if decision is None or decision.needs:
            transaction.extend(decision.needs if decision else ())
            self.postponed.append(transaction)
            return
        if writes.atomic:
            partitions = transaction.partition_of_each(context.catalog)
        else:
            # A replayed answer may be longer than a slice that has been halved.
            partitions = [transaction.home] * len(decision.results)
        position = len(self.outcomes) if decision.changes else None
        self._keep(Outcome(transaction, decision.results, partitions, position))
        if position is not None:
            self._split(transaction, writes, decision, position, clock)

    def _keep(self, outcome: Outcome) -> None:
        if outcome.position is None:
            outcome.scns = {p: self._locked[p].scn for p in outcome.transaction.partitions}
        self.outcomes.append(outcome)

    def _split(
        self,
        transaction: Transaction,
        writes: WriteBatch,
        decision: Decision,
        position: int,
        clock: int,
    ) -> None:
        changes: dict[int, list[Change]] = {p: [] for p in sorted(transaction.partitions)}
        for change in decision.changes:
            row = change.row
            # What is written without being read lies beside its claim, or else at home.
            beside = CLAIMS if row.table == DUPLICATES else row.table
            partition = transaction.keys.get((beside, row.key), transaction.home)
            changes[partition].append(change)
            self._rows[partition][row.table, row.key] = row
            if row.table == ANSWERS:
                self._answers.add((ANSWERS, row.key))
            self._written_bytes += row.size + (change.before.size if change.before else 0)
        writers = (p for p, own in changes.items() if any(c.row.table > 0 for c in own))
        span = Span((*self.name, position), tuple(changes), tuple(writers), clock)
        for partition, own in changes.items():
            part = Part(span, decision.time, tuple(own), writes.origin)
            self.parts.setdefault(partition, []).append(part)
        self._time = decision.time


def is_slow(partition: int) -> NotReady:
    return NotReady("is slow to answer, and a transaction needs it", partition=partition)


class _Unsent(Exception):
    """A row did not fit in its partition's reply. The next batch allows for it."""


class _LockedRows:
    """What one transaction is judged against: the locked rows, as those before it left them."""

    def __init__(
        self, transaction: Transaction, rows: dict[int, dict[RowId, Row | int | None]]
    ) -> None:
        self._rows = {id: rows[partition][id] for id, partition in transaction.keys.items()}
        transaction.sizes = {
            id: row if isinstance(row, int) else len(row.body or b"")
            for id, row in self._rows.items()
            if row is not None
        }
        self._is_too_large = transaction.is_too_large
        self._must_have = transaction.must_have

    def latest(self, table: int, key: bytes) -> Row | None:
        if self._is_too_large and not self._must_have((table, key)):
            raise TooLarge(
                "The documents that this transaction reads come to more than "
                f"{limits.describe_size(limits.TRANSACTION_BYTES)}. Split it up."
            )
        row = self._rows.get((table, key))
        if isinstance(row, int):
            raise _Unsent
        return row

    def read_ahead(self, ids: Sequence[RowId]) -> None:
        pass

    def answers_nearby(self, key: bytes) -> Iterable[Row | None]:
        return ()
