"""Writes that must happen once: new documents, and increments that are retried until done."""

import asyncio
from itertools import count

from tests.faults import tables
from tests.faults.history import Access, Document, Step
from tests.faults.site.datacenter import DATABASE
from tests.faults.site.site import PATIENCE, Stuck, insist

_COUNTERS = 8


class Events:
    def __init__(self, recorder):
        self.increments = {f"counter{number}": 0 for number in range(_COUNTERS)}
        self._recorder = recorder
        self._nodes = recorder.site.east.nodes
        self._ids = count()

    async def run(self):
        async with asyncio.TaskGroup() as tasks:
            for node in self._nodes:
                tasks.create_task(self._keep_putting(node))
            for source in self.increments:
                tasks.create_task(self._keep_counting(source))

    async def put(self, node, random, workload="events", source=None, is_large=False):
        source, id = source or f"source{random.randrange(50)}", next(self._ids)
        document = tables.event(source, id, self._recorder.added_fields, random, is_large=is_large)
        call, answer = await self._recorder.call(
            workload, node, "PUT", f"events/{source}/{id}", document
        )
        self._recorder.wrote(call, answer, [("events", (source, id), document)])
        return call, (source, id)

    async def outgrow(self, log_bytes):
        """So that the first consumer already needs a bootstrap file."""
        random = self._recorder.random("the first events")
        for _ in range(10 + 2 * log_bytes // tables.LARGE_BYTES):
            await self.put(self._nodes[0], random, is_large=True)

    async def _keep_putting(self, node):
        random = self._recorder.random(f"events at {node}")
        async for _ in self._recorder.paced(random, 2):
            put, key = await self.put(node, random, is_large=random.random() < 0.002)
            path, history = tables.path_of("events", key), self._recorder.history
            read, answer = await self._recorder.call("reads", node, "GET", path)
            if read.is_done:
                history.readings.append(Document.of("events", key, answer.json))
            if put.is_done and read.is_judged:
                history.accesses += [
                    Access(put, path, (Step("put", 0, 1),), (put.status,)),
                    Access(read, path, (Step("read", 0),), (int(read.is_done),)),
                ]

    async def _keep_counting(self, source):
        recorder, random = self._recorder, self._recorder.random(source)
        counter = {"table": "counters", "key": [source]}
        start = {"source": source, "count": 0}
        await self._retry(random, f"{source}-0", {"op": "put", **counter, "document": start}, start)
        async for _ in recorder.paced(random, 4):
            total = self.increments[source] + 1
            operation = {"op": "increment", **counter, "document": {"count": 1}}
            await self._retry(random, f"{source}-{total}", operation, {**start, "count": total})
            self.increments[source] = total

    async def _retry(self, random, key, operation, result):
        recorder, deadline = self._recorder, self._recorder.now() + 2 * PATIENCE
        request = "POST", "_transaction", {"operations": [operation]}, {"Idempotency-Key": key}
        while True:
            call, answer = await recorder.call("retries", random.choice(self._nodes), *request)
            if call.is_done:
                recorder.wrote(call, answer, [("counters", operation["key"], result)])
                # As a client would whose answer was lost, and that comes back a while later.
                if random.random() < 0.05:
                    await asyncio.sleep(random.uniform(0, 4))
                    await recorder.call("retries", random.choice(self._nodes), *request)
                return
            if recorder.now() > deadline:
                raise Stuck(f"The write {key} is still answered by {answer}.")
            await asyncio.sleep(0.05)

    async def counts(self):
        east = self._recorder.site.east
        return {
            source: (
                done,
                (await insist(east, "GET", f"/{DATABASE}/counters/{source}")).json["count"],
            )
            for source, done in self.increments.items()
        }
