"""Items into frames, and back."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from espresso.transport.frames import Call, Outbox
from tests.fuzzing.mutations import examples


@examples(20)
@given(st.lists(st.sampled_from([0, 1, 400_000, 1_100_000]), min_size=1, max_size=6))
def test_items_arrive_whole_and_in_order_however_they_are_framed(sizes):
    async def frames():
        outbox, sent = Outbox(), asyncio.Queue()
        for id, size in enumerate(sizes):
            outbox.put(Call(id, bytes(size)))
        draining, calls = asyncio.create_task(outbox.drain_into(sent.put)), []
        while len(calls) < len(sizes):
            calls += msgpack.decode(await sent.get(), type=list[Call[bytes]])
        draining.cancel()
        return [(call.id, len(call.payload)) for call in calls], outbox.size

    assert asyncio.run(frames()) == (list(enumerate(sizes)), 0)
