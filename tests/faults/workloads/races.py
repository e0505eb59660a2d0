"""Both datacenters write each key at about the same time. Some keys are then deleted in one."""

import asyncio
from itertools import count

_UNDER_WAY = 20


async def run_races(recorder):
    random, ids, room = recorder.random("races"), count(), asyncio.Semaphore(_UNDER_WAY)

    async def write(datacenter, method, id, after):
        await asyncio.sleep(after)
        document = {"id": id, "writer": datacenter.name} if method == "PUT" else None
        node = random.choice(datacenter.nodes)
        call, answer = await recorder.call("races", node, method, f"races/{id}", document)
        recorder.wrote(call, answer, [("races", [id], document)], datacenter.name)

    async def race(id):
        datacenters = recorder.site.datacenters
        writes = [write(each, "PUT", id, random.uniform(0, 0.1)) for each in datacenters]
        if random.random() < 0.2:
            writes.append(write(random.choice(datacenters), "DELETE", id, random.uniform(0, 0.2)))
        await asyncio.gather(*writes)
        room.release()

    async with asyncio.TaskGroup() as tasks:
        async for _ in recorder.paced(random, 3):
            await room.acquire()
            tasks.create_task(race(next(ids)))
