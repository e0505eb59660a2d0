"""Indexed queries as a table grows tenfold, and what two indexes add to a write."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from urllib.parse import urlencode

from benchmarks import BenchmarkError, programs
from benchmarks.documents import key_of
from benchmarks.load import http
from benchmarks.plan import CONNECTIONS, Plan, progress
from benchmarks.results import MICROSECONDS, MILLISECONDS, Figures, Row, Series, times_peer
from benchmarks.systems.espresso import DATABASE, TABLE, Espresso
from benchmarks.workspace import Workspace

NEEDS = [programs.WRK]

_MATCHES = 20
_ASKED_PER_ROUND = 200
_BULK = 5000
_PATH = f"/{DATABASE}/small"
_SMALL = {
    "key": ["id"],
    "indexes": ["batch"],
    "schema": {
        "type": "record",
        "name": "Small",
        "fields": [{"name": "id", "type": "string"}, {"name": "batch", "type": "long"}],
    },
}
_QUERIES = {
    "one value": ("batch={0}",),
    "a range": ("batch>={0}", "batch<{1}"),
    "the first in order": ("batch>={0}",),
}


def run(workspace: Workspace, plan: Plan) -> Iterator[Row]:
    with workspace.nested() as own:
        yield _write_cost(own, plan)
    yield from _growth(workspace, plan)


def _write_cost(workspace: Workspace, plan: Plan) -> Row:
    stores = [Espresso(workspace, nodes=1).create_table() for _ in range(2)]
    definition = f"/_schemas/{DATABASE}/{TABLE}"
    http.call(stores[0].port, "PUT", definition, {"indexes": ["sender", "sent"]})
    for store in stores:
        store.fill(plan.stored)
        store.write_for(1, CONNECTIONS)
    contenders = {store: partial(_cpu_per_write, store, plan.seconds) for store in stores}
    ours, peer = plan.interleave("writes, with two indexes and with none", contenders)
    for store in stores:
        store.read_back()
    what = "CPU time of a write with two indexes"
    return Row(what, MICROSECONDS, ours["cpu"], "Espresso, none", peer["cpu"], times_peer(1.4))


def _cpu_per_write(store: Espresso, seconds: int) -> Figures:
    (node,) = store.nodes.values()
    before = node.cpu_seconds()
    figures = store.write_for(seconds, CONNECTIONS)
    # A list waits until the writes have been applied, and so indexed.
    http.call(store.port, "GET", f"/{DATABASE}/{TABLE}?limit=1")
    return figures | {"cpu": 1e6 * (node.cpu_seconds() - before) / figures["succeeded"]}


def _growth(workspace: Workspace, plan: Plan) -> Iterator[Row]:
    port = Espresso(workspace, nodes=1).create_table().port
    http.call(port, "PUT", f"/_schemas{_PATH}", _SMALL)
    small, large = plan.stored, plan.ten_times_stored
    before = _grow_and_time(port, plan, range(small))
    after = _grow_and_time(port, plan, range(small, large))
    for name in _QUERIES:
        what, peer = f"query for {name}, in {large:,} documents", f"Espresso, {small:,}"
        yield Row(what, MILLISECONDS, after[name], peer, before[name], times_peer(2))


def _grow_and_time(port: int, plan: Plan, added: range) -> dict[str, Series]:
    progress(f"growing the table to {added.stop:,} documents")
    for start in added[::_BULK]:
        operations = [
            {
                "op": "put",
                "table": "small",
                "key": [key_of(n)],
                "document": {"batch": n // _MATCHES},
            }
            for n in range(start, min(start + _BULK, added.stop))
        ]
        if http.call(port, "POST", f"/{DATABASE}/_bulk", {"operations": operations})["errors"]:
            raise BenchmarkError("A bulk request had errors.")
    batches = added.stop // _MATCHES
    contenders = {name: partial(_time_queries, port, name, batches) for name in _QUERIES}
    measured = plan.interleave("queries", contenders)
    return {name: figures["ms"] for name, figures in zip(_QUERIES, measured, strict=True)}


def _time_queries(port: int, name: str, batches: int) -> Figures:
    options = {"limit": _MATCHES, "explain": "true"}
    if name == "the first in order":
        options["order"] = "batch"
    seconds = []
    for turn in range(_ASKED_PER_ROUND):
        batch = turn * batches // _ASKED_PER_ROUND
        where = [clause.format(batch, batch + 1) for clause in _QUERIES[name]]
        target = f"{_PATH}?{urlencode(options | {'where': where}, doseq=True)}"
        started = time.perf_counter()
        page = http.call(port, "GET", target)
        seconds.append(time.perf_counter() - started)
        found = [item["document"]["batch"] for item in page["documents"]]
        if found != [batch] * _MATCHES or page["index"] != "batch":
            raise BenchmarkError(f"{target} gave {found}, through the index {page['index']}.")
    return {"ms": 1000 * statistics.median(seconds)}
