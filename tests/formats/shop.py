"""The story's second database, `shop`, which has all that format 2 added."""

import asyncio
import json
from contextlib import suppress

from espresso.model.entries import SHARES
from tests.formats.helpers import accept, has_checkpointed, mirror, now_at, ok, sql
from tests.replicator.helpers import DAY, QUICK_BREAKER, until
from tests.router.api.helpers import operation, record
from tests.support.servers import Http

DAYS = record(
    "Day",
    day={"type": "int", "logicalType": "date"},
    extra={"type": "string", "logicalType": "espresso.json"},
    ends={"type": "long", "logicalType": "timestamp-millis"},
)
GROSS = {"name": "us_gross", "espresso.name": "US Gross", "type": "long", "default": 7}


class Shop:
    def __init__(self, server, http, receiver, postgres):
        self.issued = {"secret": receiver.secret, "requests": {}}
        self._server, self._http = server, http
        self._receiver, self._postgres = receiver, postgres

    async def define(self):
        await ok(self._http.put("/_schemas/shop", {"partitions": 3}))
        indexed = {"indexes": [["team", "number"]], "search": ["text"], "language": "english"}
        await self._define("notes", key=["id"], unique=["email"], **indexed)
        await self._define("days", key=["day"], schema=DAYS, expires_field="ends")
        await self._define("carts", key=["id"], ttl_seconds=600)
        await self._define("old", key=["id"])
        made = await ok(self._http.put("/_tokens/clerk", {"role": "write", "database": "shop"}))
        self.issued["token"] = made["token"]

    async def write(self):
        http = self._http
        ann = b"""{"email": "ann@example.com", "team": "red", "number": 7, "text": "Running shoes",
            "exact": 0.1000000000000000000001, "nothing": null}"""
        await ok(http.put("/shop/notes/ann", ann))
        for id, number in (("bob", 8), ("cy", 9)):
            await ok(http.put(f"/shop/notes/{id}", {"team": "red", "number": number, "phone": "1"}))
        await self._define("notes", unique=["email", "phone"])
        await until(self._has_checked_uniqueness)
        day = {"extra": {"any": [1, None]}, "ends": "2200-02-01T00:00:00Z"}
        await ok(http.put("/shop/days/2024-05-31", day))
        await self._define("days", schema={**DAYS, "fields": [*DAYS["fields"], GROSS]})
        after = ""
        while after := (await ok(http.post(f"/shop/_migrate?table=days{after}")))["next"]:
            after = f"&after={after}"
        await ok(http.put("/shop/carts/1", {}))
        await self._define("carts", ttl_seconds=None)
        # These lie in partitions 2 and 1, so that 2 has a partner which the transfers do not share.
        both = [operation("put", [id], {"was": "here"}, "old") for id in "12"]
        await ok(http.post("/shop/_transaction", {"operations": both}))
        self.issued["before_the_changes"] = now_at(self._server)

    async def change(self):
        await ok(self._http.delete("/_schemas/shop/old"))
        await ok(self._once("transaction", "_transaction", _transfer(1)))
        update = {"table": "notes", "key": ["cy"], "update": {"$inc": {"number": 1}}}
        await ok(self._once("update", "_update", update))
        operations = [operation("put", [id], {}, "carts") for id in ("ann", "bob")]
        await ok(self._once("bulk", "_bulk", {"operations": operations}))
        self.issued["snapshot"] = (await ok(self._http.post("/shop/_snapshots")))["id"]

    async def consume(self, mirror_file):
        http, issued = self._http, self.issued
        issued["cursor"] = (await http.lines("shop", tables=["notes"], key=["bob"]))[-1]["cursor"]
        query = {"table": "notes", "order": ["team", "-number"], "limit": 1}
        issued["query_page"] = (await ok(http.post("/shop/_query", query)))["next"]
        totals = {"table": "notes", "group": ["id"], "values": {"n": {"$count": {}}}, "limit": 1}
        issued["aggregate_page"] = (await ok(http.post("/shop/_aggregate", totals)))["next"]
        versions = await ok(http.get("/shop/notes/ann?history=true&limit=1"))
        issued["history_page"] = versions["next"]
        async with Http(self._server.url, issued["token"]) as clerk:
            place = {"cursor": (await clerk.lines("shop", group="packing"))[-1]["cursor"]}
            await ok(clerk.put("/shop/_groups/packing", place))
            wanted = {"tables": ["notes"], "key": ["cy"], "seconds": DAY}
            url = (await ok(clerk.post("/shop/_tickets", wanted)))["url"]
            issued["ticket"] = url.removeprefix(self._server.url)
        await mirror(self._server, "shop", mirror_file)

    async def feed_sinks(self):
        """Afterwards their targets are out of reach, and have nothing that is written later."""
        http, sink = self._http, {"database": "shop", "breaker": QUICK_BREAKER}
        self._receiver.fault = accept
        await ok(http.put("/_sinks/hook", {**sink, **self._receiver.settings}))
        await until(lambda: has_checkpointed(http, self._server, "shop", "sink"))
        await self._receiver.cut()
        await ok(http.put("/_sinks/copy", {**sink, "to": f"{self._postgres.url}/postgres"}))
        published = "SELECT count(*) FROM pg_tables WHERE tablename = 'notes'"
        await until(lambda: self._postgres.sql(published).strip() == "1")
        self._postgres.stop()

    async def write_last(self, folder):
        """Leaves a transaction that is decided, and of which no partition has logged its part."""
        await ok(self._http.delete("/shop/carts/ann"))
        await until(self._is_archived)
        await until(self._has_periodic_records)
        (folder / "halt-transactions").touch()
        asking = asyncio.ensure_future(self._once("unfinished", "_transaction", _transfer(10)))
        shares = "SELECT count(*) FROM rows WHERE tbl = ? AND body NOT NULL"
        files = list(self._server.data.glob("databases/*.sqlite"))
        await until(lambda: any(sql(file, shares, SHARES) == [(2,)] for file in files))
        asking.cancel()
        with suppress(asyncio.CancelledError):
            await asking

    async def _define(self, table, **settings):
        await ok(self._http.put(f"/_schemas/shop/{table}", settings))

    async def _once(self, key, route, body):
        sent = self.issued["requests"][key] = {"route": route, "body": json.dumps(body)}
        once = {"Idempotency-Key": key}
        answer = await self._http.post(f"/shop/{route}", sent["body"].encode(), once)
        sent["answer"] = answer.json
        return answer

    async def _has_checked_uniqueness(self):
        return (await ok(self._http.get("/_schemas/shop/notes")))["uniqueness"]["ready"]

    def _has_periodic_records(self):
        paths = sql(self._server.data / "coordinator.sqlite", "SELECT path FROM records")
        return {path.partition("/")[0] for (path,) in paths} >= {"scrubs", "watermarks"}

    async def _is_archived(self):
        databases = (await ok(self._http.get("/_cluster")))["databases"].values()
        return all(database["archive"]["lag_seconds"] == 0 for database in databases)


def _transfer(amount):
    """The two are in different partitions."""
    steps = ("ann", -amount), ("bob", amount)
    return {
        "operations": [
            {"op": "update", "table": "notes", "key": [id], "update": {"$inc": {"balance": step}}}
            for id, step in steps
        ]
    }
