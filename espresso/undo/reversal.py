"""Takes a plan's groups a page at a time: reads what they are now, judges, and writes them back.

Nothing is recorded of how far it has come. A second run finds the documents that are done to be as
they were before the span, and passes over them.
"""

import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial

from espresso.cluster.clock import Clock
from espresso.cluster.metadata.database import Database
from espresso.cluster.rpc.gateway import Gateway
from espresso.concurrency import Pacer, gather
from espresso.model.entries import Row, RowId
from espresso.model.errors import (
    DocumentNotFound,
    DuplicateValue,
    EspressoError,
    PreconditionFailed,
    Refused,
    TooLarge,
)
from espresso.model.keys import partition_of
from espresso.model.times import moment
from espresso.router.api.batches import write_each
from espresso.undo import judge
from espresso.undo.judge import Rewrite
from espresso.undo.lines import DocumentLine, Reason, SummaryLine
from espresso.undo.plan import GROUP_DOCUMENTS, Group, Plan, Planned, State
from espresso.undo.plan_thread import PlanThread
from espresso.writes.operations import Idempotency, Operation, Result, WriteBatch

_PAGE_DOCUMENTS = 500
_OVERTAKEN = PreconditionFailed | DocumentNotFound
"""Another write came between the read and ours. It may be that of an undo that is just stopping."""
_DETAILS: dict[Reason, str] = {
    "changed": "It has changed or expired since.",
    "would_expire": (
        "What it was before has a past time in the table's expires_field, and would expire at "
        "once. Read that with ?at=, and put it with a later time."
    ),
    "transaction": "A transaction ties it to a document that is left alone.",
    "dropped_table": "A transaction ties it to a table that has been dropped.",
    "other_table": "A transaction ties it to a table that was not chosen. Choose that too.",
    "outside_span": "Its transaction lies partly outside the span. Widen the span a little.",
    "too_large": (
        f"Transactions tie it to over {GROUP_DOCUMENTS:,} documents or 8 MiB, which one write "
        "cannot take back. Undo shorter spans, the latest first."
    ),
}


@dataclass(slots=True)
class _Case:
    """A group, and what has been found out about it."""

    group: Group
    rewrites: list[Rewrite]
    reasons: list[Reason | None]
    operations: list[Operation]
    """Empty if nothing is to be written."""
    refusal: EspressoError | None = None


class Reversal:
    """One run through a plan. Without `applies`, it only says what it would do."""

    def __init__(
        self,
        gateway: Gateway,
        clock: Clock,
        pacer: Pacer,
        database: Database,
        plan: PlanThread,
        *,
        applies: bool,
    ) -> None:
        self.summary = SummaryLine()
        self._gateway, self._clock, self._pacer = gateway, clock, pacer
        self._database, self._plan, self._applies = database, plan, applies

    async def pages(self) -> AsyncIterator[list[DocumentLine]]:
        """What was overtaken, or lacked a unique value, is judged again at the end, one by one."""
        for state, most in ((State.WAITING, _PAGE_DOCUMENTS), (State.DEFERRED, 1)):
            while groups := await self._plan.call(Plan.take, state, most):
                present = await self._present([one for group in groups for one in group])
                cases = await self._pacer.in_thread(partial(self._judge, groups, present))
                await self._write([case for case in cases if case.operations])
                settled = [case for case in cases if not await self._defer(case, state)]
                yield [line for case in settled for line in self._report(case)]

    async def _present(self, documents: Sequence[Planned]) -> dict[RowId, Row | None]:
        shares = defaultdict[int, list[RowId]](list)
        for one in documents:
            shares[one.partition].append((one.table, one.key))
        found = await gather(self._read(*share) for share in shares.items())
        return {id: row for rows in found for id, row in rows.items()}

    async def _read(self, partition: int, keys: list[RowId]) -> dict[RowId, Row | None]:
        try:
            found = await self._gateway.read(self._database, partition, keys, eventual=False)
        except TooLarge:  # They have grown since the span.
            first, second = keys[: len(keys) // 2], keys[len(keys) // 2 :]
            return await self._read(partition, first) | await self._read(partition, second)
        return dict(zip(keys, found.rows, strict=True))

    def _judge(self, groups: list[Group], present: dict[RowId, Row | None]) -> list[_Case]:
        tables, now, cases = self._database.catalog.by_id, self._clock.now(), []
        for group in groups:
            rewrites = [
                judge.rewrite_for(tables[one.table], one, present[one.table, one.key], now)
                for one in group
            ]
            case = _Case(group, rewrites, judge.reasons(group, rewrites, now), [])
            if self._applies and not any(case.reasons) and any(r.is_needed for r in rewrites):
                is_plain = len(rewrites) == 1 and rewrites[0].is_one_write
                case.operations = (
                    [rewrites[0].as_one_write()] if is_plain else judge.as_transaction(rewrites)
                )
            cases.append(case)
        return cases

    async def _write(self, cases: list[_Case]) -> None:
        """Single writes go in bulk. Each transaction goes by itself."""
        shares = defaultdict[int, list[_Case]](list)
        for case in cases:
            if len(case.operations) == 1:
                shares[case.group[0].partition].append(case)
        works = [self._write_bulk(*share) for share in shares.items()]
        await gather([*works, *(self._write_whole(c) for c in cases if len(c.operations) > 1)])

    async def _write_bulk(self, partition: int, cases: list[_Case]) -> None:
        operations = [case.operations[0] for case in cases]
        results = await write_each(self._gateway, self._database, partition, operations, once())
        for case, result in zip(cases, results, strict=True):
            case.refusal = _refusal(result)

    async def _write_whole(self, case: _Case) -> None:
        home, batch = case.group[0].partition, WriteBatch(case.operations, True, once())
        spans = any(one.partition != home for one in case.group)
        results = await self._gateway.write(self._database, home, batch, spans=spans)
        case.refusal = _refusal(results[0])

    async def _defer(self, case: _Case, state: State) -> bool:
        """Documents that each want a value of another's, as after a swap, become one group."""
        refusal = case.refusal
        if state is State.WAITING and isinstance(refusal, DuplicateValue | _OVERTAKEN):
            await self._plan.call(Plan.defer, case.group)
            return True
        if not (isinstance(refusal, DuplicateValue) and (owner := refusal.extra.get("owner"))):
            return False
        table = self._database.catalog.by_id[_refused_write(case).table]
        partition = partition_of(owner[0], self._database.partitions)
        other = table.id, table.schemas.key.encode(tuple(owner))
        return await self._plan.call(Plan.defer_with, case.group, partition, other)

    def _report(self, case: _Case) -> list[DocumentLine]:
        lines = []
        for planned, rewrite, reason in zip(case.group, case.rewrites, case.reasons, strict=True):
            if not rewrite.is_needed:
                self.summary.unchanged += 1
                continue
            line = _line(planned, rewrite)
            if case.refusal:
                reason = _reason_after_refusal(case, rewrite)
            if reason:
                line.reason, line.detail = reason, _DETAILS.get(reason) or str(case.refusal)
                self.summary.left_alone += 1
            else:
                self.summary.undone += 1
                self.summary.deleted += rewrite.wanted is None
            lines.append(line)
        return lines


def once() -> Idempotency:
    """With it, the gateway can send a write again through a failover."""
    return Idempotency(secrets.token_bytes(16), b"")


def _refusal(result: Result) -> EspressoError | None:
    """Any other failure stops the undo, which can be run again."""
    error = EspressoError.from_problem(result.problem) if result.problem else None
    if error and not isinstance(error, Refused):
        raise error
    return error


def _refused_write(case: _Case) -> Operation:
    assert case.refusal
    operation: Operation = case.operations[case.refusal.extra.get("operation", 0)]
    return operation


def _reason_after_refusal(case: _Case, rewrite: Rewrite) -> Reason:
    refused = _refused_write(case)
    if (refused.table, refused.key) != (rewrite.table.id, rewrite.key):
        return "transaction"
    return "changed" if isinstance(case.refusal, _OVERTAKEN) else "refused"


def _line(planned: Planned, rewrite: Rewrite) -> DocumentLine:
    line = DocumentLine(rewrite.table.name, rewrite.key, moment(planned.last_stamp), "updated")
    if planned.digest is None:
        line.change = "deleted"
    elif judge.earlier_document(rewrite.table, planned) is None:
        line.change, line.time = "created", moment(planned.first_stamp)
    return line
