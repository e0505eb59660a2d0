from contextlib import aclosing

import pytest

from databus import Consumer, Mark, SnapshotBegin, SnapshotEnd, SnapshotRows
from espresso import HistoryGone
from tests.groups.helpers import expire_history, group_state, write


@pytest.mark.parametrize("group", [None, "g"])
async def test_a_delete_is_not_lost_with_its_history(forgetful, group):
    client, db, held = forgetful.client, forgetful.db, set()

    async def consume(**options):
        consumer = Consumer(client, db, group=group, follow=False, **options)
        async for batch in consumer:
            for change in batch.changes:
                (held.add if change.op == "put" else held.discard)(change.key)
        return consumer.cursor

    a, b, c = sorted(await write(client, db, range(3)))
    cursor = await consume()
    assert held == {a, b, c}
    await client.table(db, "messages").delete(b)
    await expire_history(client, db)

    with pytest.raises(HistoryGone):
        await consume(since=cursor)
    if group:
        state = await group_state(forgetful.http, db)
        assert (state["lag"], state["lag_seconds"]) == (None, None)
    await consume(since=cursor, on_snapshot=lambda _: held.clear())
    assert held == {a, c}


@pytest.mark.parametrize("group", [None, "g"])
async def test_another_consumer_takes_over_in_the_middle_of_a_snapshot(forgetful, group):
    client, db = forgetful.client, forgetful.db
    keys = await write(client, db, range(1500), "x" * 1000)
    await expire_history(client, db)
    cleared, events, mark = [], [], Mark()

    def take(batch):
        nonlocal mark
        for event in batch.events:
            mark = mark.after(event, batch.assignment.get(0, 0))
            events.append(event)

    first = Consumer(client, db, group=group, on_snapshot=cleared.append)
    async with aclosing(aiter(first)) as batches:
        async for batch in batches:
            take(batch)
            if batch.changes:
                await first.checkpoint(batch)
                break
    assert mark.snapshot
    if group:
        assert (await group_state(forgetful.http, db))["lag"] is None

    since = "start" if group else first.cursor
    second = Consumer(
        client, db, group=group, since=since, on_snapshot=cleared.append, follow=False
    )
    await second.run(take, attempts=1)
    parts = [e for e in events if isinstance(e, SnapshotBegin | SnapshotRows | SnapshotEnd)]
    begin, *rows, end = parts
    assert (type(begin), type(end), cleared) == (SnapshotBegin, SnapshotEnd, [0])
    assert {(part.id, part.history, part.scn) for part in parts} == {(end.id, end.history, end.scn)}
    assert sorted(change.key for part in rows for change in part.changes) == sorted(keys)
