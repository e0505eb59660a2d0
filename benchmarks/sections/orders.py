"""The latest orders of a status, and the sum of all, beside PostgreSQL as the table grows."""

import time
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from itertools import islice

import msgspec

from benchmarks import BenchmarkError, orders, programs
from benchmarks.documents import compact
from benchmarks.load import http, wrk
from benchmarks.plan import Plan, progress
from benchmarks.results import MILLISECONDS, Figures, Row, Series, times_peer
from benchmarks.systems.espresso import DATABASE, Espresso
from benchmarks.systems.postgres import Postgres
from benchmarks.workspace import Workspace

NEEDS = [programs.WRK, programs.POSTGRES]

_LATEST, _SUM = "the latest 20 with a status", "a sum over all"
_TIMES_POSTGRES = {_LATEST: 2, _SUM: 5}
_TIMES_A_TENTH = {_LATEST: 1.2, _SUM: 12}
"""The same cost and a linear one, with a fifth to spare for noise."""
_REQUESTS = {
    _LATEST: ("_query", {"where": {"status": "paid"}, "order": ["-placed"], "limit": 20}),
    _SUM: ("_aggregate", {"values": {"sum": {"$sum": "total"}}}),
}
_STATEMENTS = {
    _LATEST: "SELECT id, document FROM orders WHERE document->>'status' = 'paid' "
    "ORDER BY document->>'placed' DESC LIMIT 20",
    _SUM: "SELECT sum(CAST(document->'total' AS numeric)) FROM orders",
}
_BULK = 5000


class _EspressoOrders:
    def __init__(self, workspace: Workspace, kind: str) -> None:
        self.name, self._workspace = f"{kind} table", workspace
        self._port = Espresso(workspace, nodes=1).create_table().port
        table = {"key": ["id"], "indexes": [["status", "placed"]]}
        schema = {"schema": orders.SCHEMA} if kind == "typed" else {}
        http.call(self._port, "PUT", f"/_schemas/{DATABASE}/orders", table | schema)

    def add(self, numbers: range) -> None:
        for start in numbers[::_BULK]:
            documents = map(orders.order, range(start, min(start + _BULK, numbers.stop)))
            puts = [
                {"op": "put", "table": "orders", "key": [one["id"]], "document": one}
                for one in documents
            ]
            if http.call(self._port, "POST", f"/{DATABASE}/_bulk", {"operations": puts})["errors"]:
                raise BenchmarkError("A bulk request had errors.")

    def answers(self) -> tuple[list[str], Decimal]:
        page, total = (http.send(self._port, "POST", *self._call(q))[1] for q in (_LATEST, _SUM))
        ids = [item["document"]["id"] for item in msgspec.json.decode(page)["documents"]]
        (group,) = msgspec.json.Decoder(float_hook=Decimal).decode(total)["groups"]
        return ids, Decimal(group["sum"])

    def ask_for(self, question: str, seconds: int) -> Figures:
        path, body = self._call(question)
        if question == _SUM:
            # wrk drops the request that a round's end cuts off, which is much of a round of sums.
            started, answered = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - started) < seconds:
                http.call(self._port, "POST", path, body)
                answered += 1
            return {"mean_ms": 1000 * elapsed / answered}
        request = http.request(self._port, "POST", path, compact(body))
        return wrk.run_each(self._workspace, [request], seconds=seconds, connections=1)

    def _call(self, question: str) -> tuple[str, dict]:
        route, body = _REQUESTS[question]
        return f"/{DATABASE}/{route}", {"table": "orders", **body}


class _PostgresOrders:
    name = Postgres.name

    def __init__(self, workspace: Workspace) -> None:
        self._server = Postgres(workspace, standbys=0)
        self._server.sql(
            "CREATE TABLE orders (id text PRIMARY KEY, document jsonb NOT NULL);"
            "CREATE INDEX ON orders ((document->>'status'), (document->>'placed'))"
        )

    def add(self, numbers: range) -> None:
        self._server.copy("orders", ((o["id"], compact(o)) for o in map(orders.order, numbers)))
        self._server.sql("VACUUM ANALYZE orders")

    def answers(self) -> tuple[list[str], Decimal]:
        rows, total = (self._server.sql(_STATEMENTS[question]) for question in (_LATEST, _SUM))
        return [row.partition("|")[0] for row in rows.splitlines()], Decimal(total)

    def ask_for(self, question: str, seconds: int) -> Figures:
        return self._server.pgbench(_STATEMENTS[question], seconds, 1, {})


_Shop = _EspressoOrders | _PostgresOrders


def run(workspace: Workspace, plan: Plan) -> Iterator[Row]:
    postgres = _PostgresOrders(workspace)
    tables = [_EspressoOrders(workspace, kind) for kind in ("typed", "open")]
    small, large = plan.stored, plan.ten_times_stored
    times = {
        added.stop: _grow_and_time([*tables, postgres], plan, added)
        for added in (range(small), range(small, large))
    }
    for question, most in _TIMES_POSTGRES.items():
        for table in tables:
            what = f"{question}, {table.name}"
            for size, measured in times.items():
                ours, peer = measured[question, table], measured[question, postgres]
                yield Row(
                    f"{what} of {size:,}", MILLISECONDS, ours, postgres.name, peer, times_peer(most)
                )
            before, after = (measured[question, table] for measured in times.values())
            growth = times_peer(_TIMES_A_TENTH[question])
            peer_name = f"Espresso, {small:,}"
            yield Row(f"{what}, grown tenfold", MILLISECONDS, after, peer_name, before, growth)


def _grow_and_time(shops: list[_Shop], plan: Plan, added: range) -> dict[tuple[str, _Shop], Series]:
    expected = _right_answers(added.stop)
    for shop in shops:
        progress(f"growing to {added.stop:,} orders: {shop.name}")
        shop.add(added)
    for shop in shops:
        if (answers := shop.answers()) != expected:
            raise BenchmarkError(f"{shop.name} answered {answers}, and not {expected}.")
    times = {}
    for question in (_LATEST, _SUM):
        contenders = {shop: partial(shop.ask_for, question, plan.seconds) for shop in shops}
        for shop, figures in zip(shops, plan.interleave(question, contenders), strict=True):
            times[question, shop] = figures["mean_ms"]
    return times


def _right_answers(count: int) -> tuple[list[str], Decimal]:
    paid = (o["id"] for o in map(orders.order, reversed(range(count))) if o["status"] == "paid")
    total = sum(Decimal(repr(orders.order(number)["total"])) for number in range(count))
    return list(islice(paid, 20)), total
