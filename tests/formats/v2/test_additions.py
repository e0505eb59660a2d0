"""What format 2 added opens whole. tests/formats/shop.py says how it came to be."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from standardwebhooks import Webhook

from tests.backup.helpers import restore
from tests.formats.helpers import (
    QUIET,
    SECRET,
    accept,
    east_an_hour_later,
    mirror,
    read,
    sql,
    unpack,
)
from tests.formats.test_opening import until_indexed
from tests.postgres.conftest import postgres  # noqa: F401
from tests.replicator.receivers import Receiver
from tests.router.api.helpers import documents, of_type, refused
from tests.support.servers import Http
from tests.support.waiting import until

FIXTURE = Path(__file__).parent
ISSUED = read(FIXTURE, "issued.json")["shop"]

ANN = {"id": "ann", "email": "ann@example.com", "team": "red", "number": 7, "text": "Running shoes"}
ANN |= {"exact": Decimal("0.1000000000000000000001"), "nothing": None}
BOB = {"id": "bob", "team": "red", "number": 8, "phone": "1"}
CY = {"id": "cy", "team": "red", "number": 9, "phone": "1"}
NOTES = [ANN | {"balance": -11}, BOB | {"balance": 11}, CY | {"number": 10}]
"""The node was killed when it had decided a transfer of 10, and applied none of it."""

LATER = [("delete", "carts", "ann"), ("put", "notes", "ann"), ("put", "notes", "bob")]
"""What cursors, the group, sinks and mirrors have yet to get."""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with east_an_hour_later(unpack(FIXTURE, tmp_path_factory.mktemp("shop"))) as running:
        yield running


@pytest.fixture
async def http(server):
    async with Http(server.url, SECRET) as connected:

        async def has_finished_the_transaction():
            return (await connected.get("/shop/notes")).status == 200

        await until(has_finished_the_transaction)
        yield connected


def exactly(answer):
    assert answer.status == 200, answer
    return json.loads(answer.body, parse_float=Decimal)


async def notes(http, db="shop"):
    return [item["document"] for item in exactly(await http.get(f"/{db}/notes"))["documents"]]


async def query(http, **members):
    page = exactly(await http.post("/shop/_query", {"table": "notes", "explain": True, **members}))
    return page["index"], [item["key"][0] for item in page["documents"]]


def without_scns(answer):
    return [{**result, "scn": None} for result in answer.get("results", [answer])]


def named(changes):
    return sorted((change["op"], change["table"], *change["key"]) for change in changes)


async def test_open_tables_and_an_unfinished_transaction(http):
    assert await notes(http) == NOTES
    lines = of_type("transaction", await http.lines("shop", tables=["notes"]))
    first, second = (line["spans"] for line in lines[-2:])
    assert (first, first["partitions"]) == (second, [0, 2])


async def test_new_types_a_migration_and_expiry(http):
    day = {"day": "2024-05-31", "extra": {"any": [1, None]}, "US Gross": 7}
    assert await documents(http, "/shop/days") == [day | {"ends": "2200-02-01T00:00:00Z"}]
    table = (await http.get("/_schemas/shop/days")).json
    assert (table["version"], table["retired"], table["expires_field"]) == (2, [1], "ends")
    # Its ten minutes are over, but expiry was ended before that.
    assert await documents(http, "/shop/carts") == [{"id": "1"}, {"id": "bob"}]


async def test_a_compound_index_and_a_stemmed_search(http):
    await until_indexed(http, "shop", "notes")
    where = {"team": "red", "number": {"$gt": 7}}
    assert await query(http, where=where) == ("team,number", ["bob", "cy"])
    assert await query(http, search="runs") == ("search", ["ann"])


async def test_claims_and_duplicates(http):
    taken = await http.put("/shop/notes/dan", {"email": ANN["email"]})
    assert refused(taken, 409, "duplicate_value")["owner"] == ["ann"]
    (found,) = (await http.get("/shop/_duplicates?table=notes")).json["duplicates"]
    assert (found["values"], sorted(found["keys"])) == (["1"], [["bob"], ["cy"]])


@pytest.mark.parametrize("key", ["transaction", "update", "bulk", "unfinished"])
async def test_an_idempotency_answer(http, key):
    sent = ISSUED["requests"][key]
    retry = await http.post(
        f"/shop/{sent['route']}", sent["body"].encode(), {"Idempotency-Key": key}
    )
    assert retry.status == 200, retry
    if key != "unfinished":
        # The retry of a transaction across partitions may give later SCNs.
        assert without_scns(retry.json) == without_scns(sent["answer"])
    assert await notes(http) == NOTES
    assert (await http.get("/shop/carts/ann")).status == 404


async def test_page_tokens(http):
    page = await query(http, order=["team", "-number"], after=ISSUED["query_page"])
    assert page[1] == ["bob", "ann"]
    totals = {"table": "notes", "group": ["id"], "values": {"n": {"$count": {}}}}
    rest = await http.post("/shop/_aggregate", totals | {"after": ISSUED["aggregate_page"]})
    assert exactly(rest)["groups"] == [{"id": "bob", "n": 1}, {"id": "cy", "n": 1}]
    older = await http.get(f"/shop/notes/ann?history=true&after={ISSUED['history_page']}")
    assert [version["document"] for version in exactly(older)["versions"]] == [ANN]


async def test_a_cursor_a_group_and_a_ticket(server, http):
    narrow = await http.changes("shop", since=ISSUED["cursor"], tables=["notes"], key=["bob"])
    assert named(narrow) == [("put", "notes", "bob")]
    assert (await http.get("/shop/_groups/packing")).json["owner"] == "clerk"
    async with Http(server.url, ISSUED["token"]) as clerk, Http(server.url) as page:
        assert named(await clerk.changes("shop", group="packing")) == LATER
        watched = await page.get(f"{ISSUED['ticket']}&follow=false")
    lines = map(json.loads, watched.body.splitlines())
    assert [c["document"] for line in lines for c in line.get("changes", ())] == NOTES[2:]


async def test_the_past(http):
    assert exactly(await http.get(f"/shop/notes/ann?at={ISSUED['before_the_changes']}")) == ANN
    (snapshot,) = (await http.get("/shop/_snapshots")).json["snapshots"]
    assert snapshot["id"] == ISSUED["snapshot"]
    assert sum(file["records"] for file in snapshot["files"]) == 7


async def test_the_archive(http, tmp_path):
    """It alone has a moment before the first image, and what was written after the last."""
    source = {"from": str(unpack(FIXTURE, tmp_path) / "east" / "backups")}
    await restore(http, "shop", "early", before=ISSUED["before_the_changes"], **source)
    assert await notes(http, "early") == [ANN, BOB, CY]
    assert await documents(http, "/early/old") == [{"id": id, "was": "here"} for id in "12"]
    assert (await restore(http, "shop", "late", **source))["damaged"] == []
    assert await documents(http, "/late/carts") == [{"id": "1"}, {"id": "bob"}]


async def test_a_mirror_goes_on_where_it_was(server, http):
    file = server.data.with_name("shop.sqlite")
    sql(file, 'UPDATE days SET "US Gross" = 0')  # A new copy would undo this.
    await mirror(server, "shop", file)
    assert sql(file, 'SELECT day, "US Gross" FROM days') == [("2024-05-31", 0)]
    held = sql(file, "SELECT _document FROM notes ORDER BY id")
    assert [json.loads(text, parse_float=Decimal) for (text,) in held] == NOTES


async def run_sink(folder, name, url, has_caught_up):
    """The link and the other sink go, since the ports that they name are not this test's."""
    others = "(path GLOB 'links/*' OR path GLOB 'sinks/*') AND path != ?"
    sql(folder / "east/coordinator.sqlite", f"DELETE FROM records WHERE {others}", f"sinks/{name}")
    with east_an_hour_later(folder) as server:
        async with Http(server.url, SECRET) as http:
            assert (await http.put(f"/_sinks/{name}", {"to": url})).status == 200
        server.flags.remove(QUIET)
        await server.restart()
        await until(has_caught_up)


async def test_a_webhook_goes_on_from_its_checkpoint(tmp_path):
    async with Receiver() as receiver:
        receiver.fault = accept

        def sent():
            return {*named(c for _, body in receiver.requests for c in json.loads(body)["changes"])}

        await run_sink(unpack(FIXTURE, tmp_path), "hook", receiver.url, lambda: sent() >= {*LATER})
    assert sent() == {*LATER}
    request, body = receiver.requests[0]
    signed_at = datetime.fromtimestamp(int(request.headers["webhook-timestamp"]), UTC)
    signed = request.headers["webhook-id"], signed_at, body.decode()
    assert request.headers["webhook-signature"] == Webhook(ISSUED["secret"]).sign(*signed)


@pytest.mark.long
async def test_a_copy_in_postgresql_goes_on_where_it_was(postgres, tmp_path):  # noqa: F811
    dump = unpack(FIXTURE, tmp_path) / "postgres.sql"
    postgres.run("psql", *postgres.address, "--set=ON_ERROR_STOP=1", f"--file={dump}")
    postgres.sql('UPDATE days SET "US Gross" = 0')  # A new copy would undo this.

    def has_caught_up():
        held = postgres.sql("SELECT _document FROM notes ORDER BY id").splitlines()
        return [json.loads(text, parse_float=Decimal) for text in held] == NOTES

    await run_sink(tmp_path, "copy", f"{postgres.url}/postgres", has_caught_up)
    assert postgres.sql("SELECT id FROM carts ORDER BY id").split() == ["1", "bob"]
    assert postgres.sql('SELECT "US Gross" FROM days').split() == ["0"]
