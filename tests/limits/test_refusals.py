"""Each limit on a request: at it, one past it, and far past it."""

import gzip
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from espresso.model.limits import KIB, MIB
from tests.limits.helpers import (
    aggregate,
    csv_file,
    get,
    import_file,
    multi_get,
    names,
    new_database,
    post,
    put,
    puts,
    query,
    send,
    succeed,
    table,
    update,
)
from tests.query.helpers import tuned
from tests.router.api.helpers import refused
from tests.support.servers import Http, Server
from tests.support.waiting import free_port, until

QUERY, UPDATE, SHAPE = (400, "invalid_query"), (400, "invalid_update"), (400, "bad_request")
TOO_LARGE = 413, "too_large"
QUICK_SECONDS = 5
"""Of CPU. A refusal takes under a second, even with a worker process to start."""


@dataclass(frozen=True)
class Limit:
    request: Callable
    most: int
    far: int
    """Far past it, and yet within the other limits."""
    refusal: tuple
    words: str
    """A pattern for the limit and the fix, as the refusal names them."""
    settings: dict = field(default_factory=dict)
    is_slow: bool = False


def nested_filter(levels):
    return (
        "POST",
        "/{db}/_query",
        b'{"table":"t","where":%b1%b}' % (b'{"a":' * levels, b"}" * levels),
    )


def long_filter(size):
    return query(where={"a": "x" * (size - len('{"a":""}'))})


def among(values):
    """The `$in` and its array are two of them."""
    return query(where={"a": {"$in": [1] * (values - 2)}})


def dotted_sets(steps):
    """Names of 25 steps, and the rest of one."""
    paths = [*names(steps // 25, ".a" * 24), *names(steps % 25, "x")]
    return update({"$set": dict.fromkeys(paths, 1)})


def sums(count):
    return aggregate(values={name: {"$sum": name} for name in names(count)})


def claims(count):
    runs = (range(start, min(start + 1000, count)) for start in range(0, count, 1000))
    return puts([{"tags": list(run)} for run in runs], "_transaction")


def absences(route, count):
    check = {"op": "check", "table": "t", "key": ["a"], "if_none_match": "*"}
    return post(route, operations=[check] * count)


def zipped_file(size):
    """Several pieces of gzip in a row make one file."""
    line = gzip.compress(b'{"id": "a"}'.ljust(MIB - 1) + b"\n", 1)
    return import_file(line * (size // MIB) + gzip.compress(b" " * (size % MIB)))


def sink(tables=1, url=100, name="{db}", **settings):
    to = f"http://127.0.0.1:{free_port()}/".ljust(url, "x")
    body = {"database": "{db}", "to": to, "tables": ["t"] * tables}
    return "PUT", f"/_sinks/{name}", body | settings


def long_update(size):
    """The server measures the operators as they were sent."""
    operators = b'{"$set":{"a":1}'.ljust(size - 1) + b"}"
    body = b'{"table":"t","key":["a"],"upsert":true,"update":%b}' % operators
    return "POST", "/{db}/_update", body


def ticket(seconds=60):
    return post("_tickets", tables=["t"], key=["a"], seconds=seconds)


UNIQUE = {"unique": ["tags"]}

LIMITS = {
    "filter bytes": Limit(long_filter, MIB, MIB + 250 * KIB, QUERY, "1 MiB.*Split it"),
    "filter values": Limit(among, 20_000, 500_000, QUERY, "20,000 values.*Split it"),
    "filter conditions": Limit(
        lambda n: query(where=dict.fromkeys(names(n), 1)),
        256, 19_000, QUERY, r"256 conditions.*use \$in",
    ),
    "filter depth": Limit(nested_filter, 64, 500, QUERY, r"64 levels.*One \$and"),
    "clauses": Limit(
        lambda n: get("t?" + "&".join(["where=a=1"] * n)),
        32, 5000, QUERY, "32 'where' clauses at most",
    ),
    "dots": Limit(
        lambda n: query(order=[".".join("a" * n)]), 32, 500_000, QUERY, "deeper than the 32 levels"
    ),
    "order": Limit(lambda n: query(order=names(n)), 8, 100_000, QUERY, "8 fields at most"),
    "fields": Limit(
        lambda n: query(fields=names(n)), 256, 100_000, QUERY, "256 names.*Leave it out"
    ),
    "search": Limit(
        lambda n: query(search=("a " * n)[:n]),
        1024, MIB, QUERY, "1 to 1,024 characters", {"search": ["text"]},
    ),
    "page": Limit(lambda n: query(limit=n), 10_000, 10**9, SHAPE, "1 to 10,000"),
    "group": Limit(lambda n: aggregate(group=names(n)), 32, 100_000, QUERY, "32 at most"),
    "values": Limit(sums, 32, 40_000, QUERY, "32 at most"),
    "aggregate name": Limit(
        lambda n: aggregate(group=["a" * n]), 1024, MIB, QUERY, "too long.*1,024 characters"
    ),
    "page of groups": Limit(
        lambda n: aggregate(group=["a"], limit=n), 10_000, 10**9, SHAPE, "<= 10000.*limit"
    ),
    "update fields": Limit(
        dotted_sets, 100_000, 800_000, UPDATE, "100,000 fields.*Split it", is_slow=True
    ),
    "update bytes": Limit(long_update, 2 * MIB, 7 * MIB, TOO_LARGE, "update.*2 MiB.*Split it"),
    "pulls": Limit(
        lambda n: update({"$pull": dict.fromkeys(names(n), 1)}),
        20_000, 150_000, UPDATE, r"\$pull.*20,000 values.*Split it", is_slow=True,
    ),
    "padding": Limit(
        lambda n: update({"$set": {f"a.{n}": 1}}, where={"a": []}),
        10_000, 10**9 - 1, (422, "invalid_document"), r"10,000 nulls.*use \$push",
    ),
    "digits": Limit(
        lambda n: put(b'{"n": %b}' % (b"7" * n)),
        4300, 2_000_000, (400, "invalid_json"), "too long.*as a string",
    ),
    "exponent": Limit(
        lambda n: put(b'{"n": 1e%d}' % n),
        9999, 10**30, (400, "invalid_json"), "too large.*as a string",
    ),
    "unique values": Limit(
        lambda n: put({"tags": list(range(n))}),
        1000, 300_000, TOO_LARGE, "1,000 values.*documents of their own", UNIQUE,
    ),
    "claims": Limit(
        claims, 10_000, 499_000, TOO_LARGE, "10,000 new values.*Split it", UNIQUE, is_slow=True
    ),
    "transaction": Limit(
        lambda n: absences("_transaction", n), 500, 130_000, TOO_LARGE, "500 operations.*Split it"
    ),
    "bulk": Limit(
        lambda n: absences("_bulk", n),
        10_000, 550_000, TOO_LARGE, "10,000 operations.*Split it", is_slow=True,
    ),
    "multi-get": Limit(
        multi_get, 10_000, 1_200_000, TOO_LARGE, "10,000 keys.*Split it", is_slow=True
    ),
    "atomic read": Limit(
        lambda n: multi_get(n, atomic=True), 500, 10_000, TOO_LARGE, "500 keys.*Split it"
    ),
    "unique sets": Limit(lambda n: table(unique=names(n)), 32, 100_000, SHAPE, "<= 32.*unique"),
    "unique fields": Limit(lambda n: table(unique=[names(n)]), 8, 100_000, SHAPE, "<= 8.*unique"),
    "compound index": Limit(
        lambda n: table(indexes=[names(n)]), 8, 100_000, SHAPE, "<= 8.*indexes"
    ),
    "page of versions": Limit(
        lambda n: get(f"t/a?history=true&limit={n}"), 10_000, 10**9, SHAPE, "1 to 10,000"
    ),
    "ticket seconds": Limit(ticket, 7 * 86_400, 10**30, SHAPE, "<= 604800.*seconds"),
    "sink tables": Limit(sink, 1000, 200_000, SHAPE, "<= 1000.*tables"),
    "sink URL": Limit(lambda n: sink(url=n), 4096, 1_000_000, SHAPE, "<= 4096.*to"),
    "sink secret": Limit(
        lambda n: sink(to=f"postgresql://me@127.0.0.1:{free_port()}/copy", secret="x" * n),
        1024, 1_000_000, SHAPE, "1 to 1,024 characters", is_slow=True,
    ),
    "columns": Limit(
        lambda n: import_file(csv_file(n, 2)),
        16_384, 1_000_000, TOO_LARGE, "16,384 columns.*JSON Lines", is_slow=True,
    ),
    "unzipped file": Limit(
        zipped_file, 32 * MIB, 500 * MIB, TOO_LARGE, "32 MiB.*espresso import", is_slow=True
    ),
}  # fmt: skip

BODIES = {
    "query": (query(), 1280 * KIB, "1280 KiB"),
    "aggregate": (sums(1), 1536 * KIB, "1536 KiB"),
    "update": (update({"$set": {"a": 1}}), 8 * MIB, "8 MiB"),
    "delete many": (post("_delete_many", table="t", where={}), 8 * MIB, "8 MiB"),
    "undo": (post("_undo", **{"from": "2025-01-01T00:00:00Z"}), MIB, "1 MiB"),
    "ticket": (ticket(), 16 * KIB, "16 KiB"),
    "update many": (
        post("_update_many", table="t", where={}, update={"$set": {"a": 1}}),
        8 * MIB,
        "8 MiB",
    ),
}
GZIP = {"Content-Encoding": "gzip"}


async def state_of(http, db):
    definitions = [(await http.get(f"/{kind}/{db}")).json for kind in ("_schemas", "_sinks")]
    return definitions, await http.changes(db)


async def check_refusal(http, db, limit, answer, before):
    assert re.search(limit.words, refused(answer, *limit.refusal)["detail"]), answer
    assert await state_of(http, db) == before


@pytest.mark.parametrize(
    "limit",
    [
        pytest.param(limit, id=name, marks=[pytest.mark.long] * limit.is_slow)
        for name, limit in LIMITS.items()
    ],
)
async def test_one_past_the_limit_is_refused_and_the_limit_works(http, db, limit):
    await succeed(http, db, table(**limit.settings))
    before = await state_of(http, db)
    await check_refusal(
        http, db, limit, await send(http, db, limit.request(limit.most + 1)), before
    )
    await succeed(http, db, limit.request(limit.most))


@pytest.mark.long
@pytest.mark.parametrize("limit", LIMITS.values(), ids=LIMITS)
async def test_far_past_the_limit_is_refused_quickly(server, http, db, limit):
    await succeed(http, db, table(**limit.settings))
    before = await state_of(http, db)
    with server.measured() as cost:
        answer = await send(http, db, limit.request(limit.far))
    await check_refusal(http, db, limit, answer, before)
    assert cost.seconds < QUICK_SECONDS


@pytest.mark.parametrize(("asked", "most", "words"), BODIES.values(), ids=BODIES)
async def test_a_body_has_its_limit(http, db, asked, most, words):
    def of_size(size):
        body = gzip.compress(json.dumps(asked[2]).encode().ljust(size), 1)
        return http.post(asked[1].replace("{db}", db), body, GZIP)

    for size in (most + 1, 2 * most):
        detail = refused(await of_size(size), *TOO_LARGE)["detail"]
        assert detail.endswith(f"{words} at most. Split it up.")
    assert await http.changes(db) == []
    assert (answer := await of_size(most)).status in (200, 201), answer


@pytest.mark.parametrize(
    ("method", "path", "most", "words"),
    [
        ("POST", "/_restore", 8 * KIB, "8 KiB"),
        ("POST", "/{db}/_revert", MIB, "1 MiB"),
        ("POST", "/{db}/_changes", MIB, "1 MiB"),
        ("PUT", "/_schemas/{db}/t", MIB, "1 MiB"),
        ("PUT", "/_sinks/{db}", MIB, "1 MiB"),
    ],
)
async def test_a_body_is_parsed_only_within_its_limit(http, db, method, path, most, words):
    refused(await send(http, db, (method, path, b"[]".ljust(most))), *SHAPE)
    answer = await send(http, db, (method, path, b"[]".ljust(most + 1)))
    assert f"{words} at most" in refused(answer, *TOO_LARGE)["detail"]


async def test_sinks_are_limited_and_those_past_the_limit_still_change(tmp_path):
    data = tmp_path / "data"
    with Server(data, prefix=tuned("model.limits.SINKS=2")) as server:
        async with Http(server.url) as http:
            db = await new_database(http)
            await succeed(http, db, sink(name="a"), sink(name="b"))
    with Server(data, prefix=tuned("model.limits.SINKS=1")) as server:
        async with Http(server.url) as http:

            async def has_room():
                return (await send(http, db, sink(name="c"))).status == 201

            answer = await send(http, db, sink(name="c"))
            assert "1 sinks at most. Delete one" in refused(answer, 409, "conflict")["detail"]
            await succeed(http, db, sink(name="a", url=200))
            for name in "ab":
                assert (await http.delete(f"/_sinks/{name}")).status == 204
            await until(has_room)


@pytest.mark.long
@pytest.mark.parametrize(
    ("start", "item", "end", "refusal"),
    [
        (b'{"keys":[{"table":"t","key":[', b'"ab",', b"1]}]}", (400, "invalid_key")),
        (b'{"keys":[', b'{"table":"t","key":["a1"]},', b"", (400, "invalid_json")),
        (b'{"keys":[', b'{"table":"t","key":["a1"]},', b"1]}", TOO_LARGE),
        (b'{"keys":[1,', b'{"table":"t","key":["a1"]},', b"1]}", SHAPE),
    ],
    ids=["endless key", "cut off", "bad last item", "bad first item"],
)
async def test_a_faulty_body_of_the_largest_size_takes_little_memory(
    server, http, db, start, item, end, refusal
):
    with server.measured() as cost:
        answer = await http.post(f"/{db}/_get", start + item * (31 * MIB // len(item)) + end)
    refused(answer, *refusal)
    assert cost.memory < 150 * MIB


@pytest.mark.long
@pytest.mark.parametrize(
    ("value", "words"),
    [
        (lambda: b"[" * 500_000 + b"]" * 500_000, "32 levels"),
        (lambda: b"[" + b'"a",' * 3_500_000 + b"1]", "2 MiB"),
        (lambda: b'"' + b"\\n" * 7_000_000 + b'"', "2 MiB"),
    ],
    ids=["nesting", "strings", "escapes"],
)
async def test_a_row_far_past_a_limit_is_rejected_alone(http, db, value, words):
    rows = b'[{"id": "a", "a": %b}, {"id": "b"}]' % value()
    answer = await send(http, db, import_file(rows))
    assert answer.status == 200, answer
    assert words in answer.json["errors"][0]["detail"]
    assert [change["key"] for change in await http.changes(db)] == [["b"]]


@pytest.mark.long
async def test_a_file_too_wide_for_a_schema_is_pointed_to_an_open_table(http, db):
    answer = await send(http, db, import_file(csv_file(16_384, 1), "new"))
    assert re.search("256 KiB.*open table", refused(answer, *TOO_LARGE)["detail"])
