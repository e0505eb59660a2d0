"""Copies what this node's masters have committed to the archive, one object in each interval.

The location alone says how far the archive has got, so a new master looks there and goes on. Until
then every in-sync replica has its log pinned. A pin has its limits, though: where entries were
trimmed before they were archived, the gap is reported and an image is asked for.

Nothing here is in a write's way, and nothing runs while a database is idle.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, field, replace
from time import monotonic

from espresso.backup import backup_files
from espresso.backup.archive import definitions
from espresso.backup.archive.flush import flush
from espresso.backup.archive.objects import Writer
from espresso.backup.archive.reader import Archive
from espresso.backup.location import Location
from espresso.backup.registry import BackedUpDefinition, BackupRegistry
from espresso.cluster.health import ClusterHealth
from espresso.cluster.metadata.records import Gap
from espresso.cluster.metadata.view import View
from espresso.cluster.rpc.gateway import Gateway
from espresso.cluster.rpc.log_pins import LogPins
from espresso.cluster.rpc.messages import Archiving, GetStatus
from espresso.concurrency import Signal, background
from espresso.model import limits
from espresso.model.entries import Entry
from espresso.model.errors import EspressoError, NotReady
from espresso.model.partitions import Position
from espresso.model.scn import SEEDED
from espresso.node.database import HostedDatabase
from espresso.node.replica import HostedReplica

_HOLDER = 1
"""All nodes pin under this one name, so a new master moves the pins that the last one left."""
_OBJECT_BYTES = 8 * limits.MIB
"""An object is built in memory, so a busy interval makes several."""
_PAGE_BYTES = 256 * limits.KIB
_PAGE_REST_SECONDS = 0.04
_SPREAD = 0.2
"""A pass that is due begins this share of an interval early, and rests between its pages for as
long. All at once, its work would slow every write that came meanwhile."""
_FAST_BYTES_PER_SECOND = 16 * limits.MIB
_PIN_CHECK_SECONDS = 0.2
_REST_SECONDS = 0.02
_RETRY_SECONDS = 2.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ArchiveSettings:
    """What all of a node's archivers share."""

    location: Location
    interval: float
    log_retention: int
    log_age: float | None
    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))
    """Bounds their memory, however many databases there are."""

    @property
    def pause(self) -> float:
        """A small or short-lived log is archived sooner, before it would be trimmed."""
        to_fill = max(_PIN_CHECK_SECONDS, self.log_retention / _FAST_BYTES_PER_SECOND)
        return min(self.interval, to_fill, self.log_age / 4 if self.log_age else to_fill)


@dataclass(frozen=True, slots=True)
class _Progress:
    """How far a partition is archived. It holds for one generation of its master."""

    generation: int
    archived: int
    seen: int
    """Only markers lie between the two. They wait for the next change, so idling stores nothing."""
    until: int = 0
    """The partition had no later entry at this time."""
    stored_until: int = 0
    """The same, as the archive has it. A restore can go no further."""
    is_recorded: bool = True
    """Whether the archive knows of this history, which a restore must even if it has no change."""


class Archiver:
    """One database's, on one node."""

    def __init__(
        self,
        here: HostedDatabase,
        view: View,
        gateway: Gateway,
        health: ClusterHealth,
        settings: ArchiveSettings,
    ) -> None:
        self._here, self._view, self._gateway, self._health = here, view, gateway, health
        self._settings = settings
        self._archive = Archive.of(settings.location, here.definition.name, here.id)
        self._progress: dict[int, _Progress] = {}
        self._definitions = [BackedUpDefinition.of(here.definition, view)]
        """Those that may not be archived yet."""
        self._noted, self._revision = self._definitions[0], 0
        self._gaps: dict[int, tuple[Position, Gap | None]] = {}
        """Those that the coordinator is yet to hear of."""
        self._erased: dict[int, int] = {}
        """By partition, the SCN through which entries may have lost a dropped table's rows."""
        self._behind_since: float | None = None
        self._rests_until = 0.0
        self._error: str | None = None
        self._has_work = asyncio.Event()
        self._advanced, self._passing = Signal(), asyncio.Lock()

    @property
    def state(self) -> Archiving:
        since = self._behind_since
        is_behind = since is not None and (
            self._error or any(map(self._is_behind, self._masters()))
        )
        return Archiving(monotonic() - since if since and is_behind else 0.0, self._error)

    async def run(self) -> None:
        self._wake()
        async with background() as tasks:
            tasks.start(self._follow_definitions())
            tasks.start(self._follow_commits())
            while True:
                await self._has_work.wait()
                pause = self._settings.pause
                due = (self._behind_since or monotonic()) + pause
                delay = due - pause * _SPREAD - monotonic()
                await asyncio.sleep(min(pause, _RETRY_SECONDS) if self._error else delay)
                await self.flush(rests_until=due)

    async def flush(self, rests_until: float = 0.0) -> dict[int, Position]:
        """Archives all that is committed, if it can. Returns what `archive.flush` describes."""
        self._rests_until = rests_until
        async with self._passing, self._settings.turns:
            self._has_work.clear()
            self._note_definition()
            started, masters = monotonic(), self._masters()
            heads = {hosted.partition: hosted.head().position for hosted in masters}
            try:
                await self._pass(masters)
            except NotReady:
                self._wake()  # A replica has moved away meanwhile.
            except EspressoError as error:
                if error.detail != self._error:
                    _log.warning("Archiving '%s': %s", self._archive.database, error.detail)
                self._error = error.detail
                self._wake()
            else:
                self._error = None
                self._behind_since = started if self._has_work.is_set() else None
                if self._gaps or any(map(self._is_behind, self._masters())):
                    self._behind_since = started
                    self._wake()
            self._advanced.fire()
            for partition, head in heads.items():
                if (known := self._progress.get(partition)) and known.seen >= head.scn:
                    heads[partition] = Position(head.history, known.archived)
            return heads

    async def finish(self) -> None:
        """Archives the last entries of a deleted database, unless its room is needed first."""
        await self.flush()
        while self._error and self._health.of(self._gateway.node).has_spare:
            await asyncio.sleep(_RETRY_SECONDS)
            await self.flush()

    async def may_erase(self) -> bool:
        """Whether the logs here may lose a dropped table, which they keep until it is archived.

        If their room is needed first, what was not archived becomes a gap.
        """
        here, gateway = self._here, self._gateway
        heads = await flush(self._view, gateway, here.id)
        states = await gateway.ask_all(self._view.live, GetStatus(), _RETRY_SECONDS)
        failing = (state.archiving.get(here.id, Archiving()).error for state in states.values())
        if heads.keys() >= here.replicas.keys() and not any(failing):
            return True
        if self._health.of(gateway.node).has_spare:
            return False
        self._erased = {p: hosted.log.committed for p, hosted in here.replicas.items()}
        return True

    # What calls for a pass

    def _wake(self) -> None:
        self._has_work.set()
        self._behind_since = self._behind_since or monotonic()

    async def _follow_definitions(self) -> None:
        while True:
            await self._view.until(lambda: self._here.definition.revision != self._noted.revision)
            self._note_definition()

    def _note_definition(self) -> None:
        """Each is kept as it comes, since one interval may see a table made and dropped."""
        database = self._here.definition
        if database.revision != self._noted.revision:
            self._noted = BackedUpDefinition.of(database, self._view)
            self._definitions.append(self._noted)
            self._wake()

    async def _follow_commits(self) -> None:
        """Keeps the logs pinned while any is ahead of the archive. An idle one's pin lapses."""
        pins = LogPins(self._view, self._gateway, self._here.definition, _HOLDER)
        was_behind = is_disturbed = False
        while True:
            committed, masters = self._here.committed.upcoming(), self._masters()
            if is_behind := any(map(self._is_behind, masters)):
                self._wake()
            if is_behind or was_behind:
                await pins.hold({hosted.partition: self._pin_of(hosted) for hosted in masters})
            was_behind = is_behind
            if is_behind:
                await self._advanced.wait(_PIN_CHECK_SECONDS)
            else:
                # Its slaves' commits wake it too, and may come by the thousand each second.
                if is_disturbed:
                    await asyncio.sleep(_REST_SECONDS)
                await committed.wait()
            is_disturbed = not is_behind

    def _pin_of(self, hosted: HostedReplica) -> int | None:
        """None while the archive fails and a disk is short, since writes come first."""
        nodes = (member.node for member in hosted.replica.record.in_sync)
        if self._error and not all(self._health.of(node).has_spare for node in nodes):
            return None
        known = self._known(hosted)
        return known.seen if known else 0

    def _masters(self) -> list[HostedReplica]:
        """After a deletion nobody is promoted, so the slaves of a lost master stand in for it."""
        is_deleted = self._here.id in self._view.deleted
        return [
            hosted
            for hosted in self._here.replicas.values()
            if (master := hosted.replica.record.master)
            and (master == hosted.replica.me or (is_deleted and self._gateway.is_down(master.node)))
        ]

    def _known(self, hosted: HostedReplica) -> _Progress | None:
        known = self._progress.get(hosted.partition)
        return known if known and known.generation == hosted.replica.record.generation else None

    def _is_behind(self, hosted: HostedReplica) -> bool:
        known = self._known(hosted)
        return known is None or known.seen < hosted.log.committed

    # A pass

    async def _pass(self, masters: list[HostedReplica]) -> None:
        if not masters:
            del self._definitions[:-1]
            return
        archive = self._archive
        if pending := list(self._definitions):
            folder = archive.definitions_folder
            self._revision = await asyncio.to_thread(
                definitions.store, archive.location, folder, pending, self._health.clock.now()
            )
            del self._definitions[: len(pending)]
        if not all(map(self._known, masters)):
            await asyncio.to_thread(archive.refresh)
        writer, reached = Writer(), {}
        for hosted in masters:
            record, head = hosted.replica.record, hosted.head()
            progress, now = self._known(hosted) or self._look_up(hosted), self._health.clock.now()
            while True:
                progress = await self._copy(hosted, progress, head.scn, now, writer)
                about = hosted.partition, head.history, record.began_at
                await asyncio.to_thread(writer.end_run, *about, progress.until, progress.archived)
                reached[hosted.partition] = progress
                if writer.size >= _OBJECT_BYTES:
                    await self._store(writer, reached)
                    writer, reached = Writer(), {}
                if progress.seen >= head.scn:
                    break
        await self._store(writer, reached)
        await self._report_gaps()

    def _look_up(self, hosted: HostedReplica) -> _Progress:
        record = hosted.replica.record
        runs = [run for _, run in self._archive.runs(hosted.partition, hosted.replica.history)]
        end, until = max(((run.summary.through, run.until) for run in runs), default=(0, 0))
        is_recorded = bool(runs) or not record.began_at
        return _Progress(record.generation, end, end, until, until, is_recorded)

    async def _copy(
        self, hosted: HostedReplica, progress: _Progress, head: int, now: int, writer: Writer
    ) -> _Progress:
        """Adds one run's entries. It ends at the head, before a gap, or when the object is full."""
        archived, until = progress.archived, progress.until
        seen = progress.seen if progress.seen >= head else archived
        markers: list[Entry] = []
        while seen < head and writer.size < _OBJECT_BYTES:
            entries = await _entries_after(hosted, seen)
            if seen < (erased := self._erased.get(hosted.partition, 0)):
                entries = None
            if entries is None and archived != progress.archived:
                break
            if entries is None:
                archived = seen = max(hosted.horizon, erased)
                self._note_gap(hosted, seen, until, now)
                progress = _Progress(progress.generation, seen, seen, is_recorded=False)
                markers = []
                continue
            seen, markers = entries[-1].scn, markers + entries
            if last := next((entry for entry in reversed(entries) if entry.changes), None):
                await asyncio.to_thread(writer.add, markers)
                archived, until, markers = seen, last.stamp, []
            if seen < head and monotonic() < self._rests_until and not self._is_in_the_way:
                await asyncio.sleep(_PAGE_REST_SECONDS)
        until = max(until, now) if seen >= head else until
        return replace(progress, archived=archived, seen=seen, until=until)

    @property
    def _is_in_the_way(self) -> bool:
        """Whether another database may be waiting for its turn."""
        return self._settings.turns.locked()

    def _note_gap(self, hosted: HostedReplica, scn: int, since: int, now: int) -> None:
        """It is no loss if the log began before there was an archive, or from a restore's seed."""
        if not (since or hosted.replica.record.began_at) and scn > SEEDED:
            since = self._here.definition.record.created_at
        _, unreported = self._gaps.get(hosted.partition, (None, None))
        if unreported:
            # Either may be earlier: a pass that failed has counted on entries that it never stored.
            since = min(unreported.since, since or unreported.since)
        oldest = Position(hosted.replica.history, scn)
        self._gaps[hosted.partition] = oldest, Gap(since, now) if since else None

    async def _store(self, writer: Writer, reached: dict[int, _Progress]) -> None:
        has_news = writer.size or not all(progress.is_recorded for progress in reached.values())
        if has_news:
            archive, id = self._archive, backup_files.new_id(self._health.clock.now())
            await asyncio.to_thread(
                writer.store, archive.location, archive.folder, id, self._revision
            )
        for partition, p in reached.items():
            # Format 1 did not note when a database was made, so its first pass stands in for that.
            unchanged = p.stored_until or self._here.definition.record.created_at or p.until
            until = p.until if has_news else unchanged
            self._progress[partition] = _Progress(p.generation, p.archived, p.seen, until, until)
            if hosted := self._here.replicas.get(partition):
                hosted.recent.forget(p.archived)

    async def _report_gaps(self) -> None:
        """The archive goes on while the coordinator is down, and tells it later."""
        if self._here.id in self._view.deleted:
            self._gaps.clear()
        for partition, (oldest, lost) in list(self._gaps.items()):
            registry = BackupRegistry(self._view, self._here.definition, partition)
            with suppress(EspressoError):
                await registry.note_gap(oldest, lost)
                del self._gaps[partition]


async def _entries_after(hosted: HostedReplica, scn: int) -> list[Entry] | None:
    """None if changes that followed have been trimmed."""
    entries = await hosted.entries_after(scn, _PAGE_BYTES)
    if entries == []:
        raise NotReady("is moving to another node", partition=hosted.partition)
    return entries
