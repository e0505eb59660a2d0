"""Merges one database's archive objects, and removes the entries that the retention lets go."""

import asyncio
import logging

from espresso.backup import policy
from espresso.backup.archive.merge import merge
from espresso.backup.archive.objects import NEVER, Run
from espresso.backup.archive.reader import Archive
from espresso.model.errors import BackupDamaged
from espresso.worker import Worker

_Ends = set[tuple[int, int, int]]
"""Partition, history and SCN."""

_log = logging.getLogger(__name__)


class Upkeep:
    """Only the controller does this. If two ever overlap, some entries are stored twice."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._damaged: set[str] = set()
        """Objects that are left as they are, so that a restore can still name them."""

    async def merge(self, archive: Archive) -> None:
        names = [name for name in archive.headers if name not in self._damaged]
        for group in policy.merges(names):
            await self._rewrite(archive, group, {}, set())

    async def expire(
        self, archive: Archive, floors: policy.Floors, window_start: int, *, must_erase: bool
    ) -> None:
        """Removing comes first, since it needs no room and rewriting does."""
        ends, headers, partly = _ends(archive, window_start), archive.headers, []

        def is_dead(run: Run) -> bool:
            floor, through = policy.floor_of(run, floors), run.summary.through
            is_end = (run.partition, run.history, through) in ends and floor != NEVER
            return bool(floor) and through <= floor and not is_end

        for name, header in headers.items():
            if all(map(is_dead, header.runs)):
                await asyncio.to_thread(archive.location.remove, f"{archive.folder}/{name}")
            elif policy.is_worth_rewriting(header, floors, must_erase=must_erase):
                partly.append(name)
        for name in partly:
            if name not in self._damaged:
                await self._rewrite(archive, [name], floors, ends)

    async def _rewrite(
        self, archive: Archive, names: list[str], floors: policy.Floors, ends: _Ends
    ) -> None:
        location, folder = archive.location, archive.folder
        try:
            await self._worker.call(merge, location, folder, names, floors, ends)
        except BackupDamaged as error:
            _log.warning("%s", error.detail)
            self._damaged.update(name for name in names if name in error.detail)


def _ends(archive: Archive, window_start: int) -> _Ends:
    """Where each history ends, and where one stood within the window, as it may before a gap."""
    ends: dict[tuple[int, int], int] = {}
    recent: _Ends = set()
    for header in archive.headers.values():
        for run in header.runs:
            key = run.partition, run.history
            ends[key] = max(ends.get(key, 0), run.summary.through)
            if run.until >= window_start:
                recent.add((*key, run.summary.through))
    return recent | {(*key, scn) for key, scn in ends.items()}
