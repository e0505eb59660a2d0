"""A replica's knowledge of its partition's record, and the one change to it that may be under way.

A compare-and-set that got no answer may still land. So a proposal stands, and is tried again,
until a later version of the record has been read; nothing else settles it.
"""

from dataclasses import dataclass

from espresso.model.partitions import Member, PartitionRecord
from espresso.replication.effects import Effects

_RETRY = 0.5


@dataclass(frozen=True, slots=True)
class Wanted:
    """Where the partition should be. Unlike the record, this is a wish: no safety rests on it."""

    nodes: tuple[str, ...]
    """The preferred master comes first."""
    min_in_sync: int

    def keeps(self, member: Member, record: PartitionRecord) -> bool:
        """Whether a node must keep this replica, rather than discard it.

        The record may be old, and a claim or a join may still land. So a copy that is not wanted
        goes only once the in-sync set has been seen to be just those that are.
        """
        in_sync = {other.node for other in record.in_sync}
        return member.node in self.nodes or in_sync != set(self.nodes)


class Membership:
    def __init__(self, effects: Effects, record: PartitionRecord, wanted: Wanted) -> None:
        self._effects = effects
        self.record = record
        self.wanted = wanted
        self.proposal: PartitionRecord | None = None
        self._retry_at = 0.0

    def counted(self) -> tuple[Member, ...]:
        """Every replica that is in the in-sync set, or may be by now."""
        in_sync = self.record.in_sync
        proposed = self.proposal.in_sync if self.proposal else ()
        return in_sync + tuple(member for member in proposed if member not in in_sync)

    def learn(self, record: PartitionRecord) -> None:
        if record.version > self.record.version:
            self.record, self.proposal = record, None

    def propose(self, record: PartitionRecord, now: float) -> None:
        if self.proposal is None:
            self.proposal, self._retry_at = record, now
            self.retry(now)

    def retry(self, now: float) -> None:
        if self.proposal is None:
            return
        if now >= self._retry_at:
            self._effects.propose(self.proposal)
            self._retry_at = now + _RETRY
        self._effects.wake_at(self._retry_at)
