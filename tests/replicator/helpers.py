import asyncio
import secrets
from contextlib import AsyncExitStack

from tests.replicator.ways import Way
from tests.support import forks, waiting
from tests.support.clusters import PATIENCE
from tests.support.servers import MESSAGE, Http

QUICK_BREAKER = {"failures": 2, "open_seconds": 0.05, "max_open_seconds": 0.2}
HOUR, DAY = 3600, 86_400
KEY = ["mailbox", "id"]


async def until(condition):
    """Polls gently: most conditions here cost two servers some work."""

    async def paced():
        value = condition()
        if asyncio.iscoroutine(value):
            value = await value
        return value or await asyncio.sleep(0.02, value)

    return await waiting.until(paced, PATIENCE)


class Site:
    """One test's database in one datacenter. A key is written as in a path, such as `bob/1`."""

    def __init__(self, server, http, db):
        self.server, self.http, self.db = server, http, db

    async def create(self, partitions=1, replicas=1, **table):
        settings = {"partitions": partitions, "replicas": replicas}
        assert (await self.http.put(f"/_schemas/{self.db}", settings)).status == 201
        await self.http.create_table(self.db, "messages", KEY, MESSAGE, **table)

    async def define(self, table="messages", **settings):
        answer = await self.http.put(f"/_schemas/{self.db}/{table}", settings)
        assert answer.status in (200, 201), answer

    async def table(self):
        return (await self.http.get(f"/_schemas/{self.db}/messages")).json

    async def until_table_has(self, **settings):
        async def has_them():
            return (await self.table()).items() >= settings.items()

        await until(has_them)

    async def request(self, method, key, body=None):
        return await self.http.request(method, f"/{self.db}/messages/{key}", body)

    async def write(self, method, key, body=None):
        answer = await self.request(method, key, body)
        assert answer.status < 300, answer
        return answer

    async def put(self, key, subject="", **fields):
        return await self.write("PUT", key, {"subject": subject, **fields})

    async def fill(self, numbers, subject=""):
        operations = [put(f"box{n % 32}", n, subject) for n in numbers]
        answer = await self.http.post(f"/{self.db}/_bulk", {"operations": operations})
        assert answer.json["errors"] == 0, answer

    async def subject(self, key):
        answer = await self.request("GET", key)
        return answer.json["subject"] if answer.status == 200 else None

    async def until_subject(self, key, subject):
        async def has_arrived():
            return await self.subject(key) == subject

        await until(has_arrived)

    async def documents(self):
        if (await self.http.get(f"/_schemas/{self.db}/messages")).status == 404:
            return None
        listed = await self.http.list_all(f"/{self.db}/messages")
        return {tuple(found["key"]): (found["etag"], found["document"]) for found in listed}

    async def conflicts(self):
        return (await self.http.get(f"/{self.db}/_conflicts?limit=1000")).json["conflicts"]

    async def scns(self):
        partitions = (await self.http.get("/_cluster")).json["databases"][self.db]["partitions"]
        return [partition["scn"] for partition in partitions]


class Link:
    folder = "_links"

    def __init__(self, source, way):
        self.source, self.way = source, way
        self.name = f"link{secrets.token_hex(4)}"

    async def change(self, **settings):
        answer = await self.source.http.put(f"/{self.folder}/{self.name}", settings)
        assert answer.status in (200, 201), answer

    async def delete(self):
        await self.source.http.delete(f"/{self.folder}/{self.name}")

    async def state(self):
        answer = await self.source.http.get(f"/{self.folder}/{self.name}")
        assert answer.status == 200, answer
        return answer.json

    async def until(self, condition):
        state = {}

        async def holds():
            state.update(await self.state())
            return condition(state)

        try:
            await until(holds)
        except AssertionError as error:
            raise AssertionError(f"the link is still {state}") from error
        return state

    async def held_up_by(self, words):
        return await self.until(lambda state: words in (state["error"] or ""))

    async def drained(self):
        return await self.until(
            lambda s: (s["lag"], s["error"], s["breaker"]) == (0, None, "closed")
        )

    def logged(self, words):
        lines = self.source.server.log.splitlines()
        return [line for line in lines if self.name in line and words in line]


class World(AsyncExitStack):
    """One database's name, and the links that carry it."""

    def __init__(self):
        super().__init__()
        self.db = f"db{secrets.token_hex(4)}"
        self.links, self.sinks = [], []

    async def site(self, server):
        return Site(server, await self.enter_async_context(Http(server.url)), self.db)

    async def link(self, source, target, **breaker):
        link = Link(source, await self.enter_async_context(Way(target.server.url)))
        await link.change(urls=[link.way.url], databases=[self.db], breaker=QUICK_BREAKER | breaker)
        self.links.append(link)
        return link

    async def join(self, one, other):
        """Both ways. The other gets the database from the first, unless it has it."""
        there = await self.link(one, other)
        await until(lambda: _has_table(other))
        return there, await self.link(other, one)

    async def cut(self):
        for link in self.links:
            await link.way.cut()

    async def heal(self):
        for link in self.links:
            await link.way.heal()

    async def assert_convergent(self, *sites):
        """Waits until no link has anything to ship, which is for good. Returns the documents."""

        async def are_quiet():
            before = [await site.scns() for site in sites]
            for link in self.links:
                await link.drained()
            return before == [await site.scns() for site in sites]

        async def read_alike():
            """Every write is there. A schema, which the lag does not count, may be on its way."""
            first, *others = [await site.documents() for site in sites]
            for other in others:
                assert _etags(other) == _etags(first)
            return all(other == first for other in others)

        for site in sites:
            await until(lambda site=site: _has_table(site))
        await until(are_quiet)
        await until(read_alike)
        return await sites[0].documents()


def _etags(documents):
    return {key: etag for key, (etag, _) in documents.items()}


async def _has_table(site):
    return (await site.http.get(f"/_schemas/{site.db}/messages")).status == 200


def put(mailbox, id, subject=""):
    return {
        "op": "put",
        "table": "messages",
        "key": [mailbox, id],
        "document": {"subject": subject},
    }


def message_with(*names):
    added = [{"name": name, "type": "string", "default": ""} for name in names]
    return {**MESSAGE, "fields": MESSAGE["fields"] + added}


async def espresso(site, *arguments, status=0):
    """What the command printed. The test's own servers run on meanwhile."""
    done = await asyncio.to_thread(forks.run, *arguments, f"--url={site.http.url}")
    printed = done.stdout + done.stderr
    assert done.returncode == status, printed
    return printed
