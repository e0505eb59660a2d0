"""Whatever is kept of random logs, a restore is refused or has each transaction whole."""

import random

from espresso.backup.archive.objects import Writer
from espresso.backup.archive.timeline import Image
from espresso.backup.backup_files import new_id
from espresso.backup.restore.cuts import Cutter, Unreachable
from espresso.backup.restore.transactions import make_whole
from espresso.model.entries import LOCKS, PARTNERS, SERIALS, Change, Entry, Row
from espresso.transactions import parts
from tests.backup.archive.helpers import HISTORY, at, empty_archive, entry

PARTITIONS = range(4)
PLAIN, RELEASE = entry(1).changes[0].row, Row(LOCKS, b"", 0, None, b"")


def logs_of(chance):
    logs, last = [[] for _ in PARTITIONS], [parts.span_in(None) for _ in PARTITIONS]

    def append(partition, *rows):
        scn = len(logs[partition]) + 1
        logs[partition].append(Entry(scn, scn - 1, at(scn), changes=tuple(map(Change, rows))))

    for batch in ((1, count) for count in range(1, 6)):
        shares = {}
        for position in range(chance.randint(1, 3)):
            involved = tuple(sorted(chance.sample(PARTITIONS, 2)))
            part = parts.Part(parts.Span((*batch, position), involved, involved, at(1)), 0, ())
            for partition in involved:
                shares.setdefault(partition, parts.Share(batch, [])).parts.append(part)
        for partition in PARTITIONS:
            append(partition, PLAIN)
        for partition in shares:
            append(partition, parts.lock_row(parts.Lock(batch, frozenset())))
        append(0, *(parts.share_row(*share) for share in shares.items()))
        for partition, share in shares.items():
            for part in share.parts:
                rows = parts.partner_rows(last[partition], part.span)
                rows += [RELEASE] if part is share.parts[-1] else []
                append(partition, *rows, parts.serial_row(part.span))
                last[partition] = part.span
    return logs


def image_of(entries):
    rows = {(c.row.table, c.row.key): c.row for each in entries for c in each.changes}
    left = (row for row in rows.values() if row.table == PARTNERS)
    partners = parts.partners_in(left, parts.span_in(rows.get((SERIALS, b""))))
    lock, scn = parts.lock_in(rows.get((LOCKS, b""))), len(entries)
    return Image(new_id(at(scn)), at(scn), HISTORY, scn, scn, 1, partners, lock and lock.batch)


def cuts_of(folder, logs, chance):
    """A partition's archive may end anywhere, and may begin only at its oldest image."""
    archive, writer, taken = empty_archive(folder), Writer(), []
    for partition, log in enumerate(logs):
        scns = sorted(chance.sample(range(1, len(log) + 1), chance.randint(0, 2)))
        taken.append([image_of(log[:scn]) for scn in scns])
        start = chance.choice([0, *scns[:1]])
        end = chance.randint(start, len(log))
        writer.add(log[start:end])
        writer.end_run(partition, HISTORY, 0, at(end), end)
    writer.store(archive.location, archive.folder, new_id(at(98)), 0)
    archive.refresh()
    cutter = Cutter(archive, taken, {}, at(0), at(99))
    cuts = [cutter.cut(partition, None, ()) for partition in PARTITIONS]
    make_whole(archive, cuts)
    return cuts


def test_no_transaction_is_split_or_applied_twice(tmp_path):
    restored = completed = 0
    for seed in range(300):
        logs = logs_of(chance := random.Random(seed))
        try:
            cuts = cuts_of(tmp_path / str(seed), logs, chance)
        except Unreachable:
            continue
        held = []
        for cut, log in zip(cuts, logs, strict=True):
            logged = filter(None, map(parts.span_of, log[: cut.scn]))
            held.append([*logged, *(part.span for part in cut.parts)])
            assert held[-1] == list(filter(None, map(parts.span_of, log)))[: len(held[-1])], seed
            assert cut.scn or cut.timeline.stretch_at(0), seed
        assert all(span in held[p] for own in held for span in own for p in span.partitions), seed
        restored += 1
        completed += any(cut.parts for cut in cuts)
    assert restored > 100
    assert completed > 20
