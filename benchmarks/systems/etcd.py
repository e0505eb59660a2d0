"""etcd, through its JSON gateway. That takes keys in base64, which eight digits already are."""

import time
from base64 import b64decode, b64encode
from collections.abc import Iterator
from functools import partial

import msgspec

from benchmarks import BenchmarkError
from benchmarks.documents import TEXT, compact, key_of
from benchmarks.load import http
from benchmarks.load.http import KEY, Request
from benchmarks.processes import Process
from benchmarks.programs import ETCD_ENVIRONMENT
from benchmarks.results import Figures
from benchmarks.systems.store import StreamingStore
from benchmarks.workspace import Workspace, free_port

_VALUE = b64encode(TEXT.encode()).decode()
_EVERY_KEY = {"key": "AA==", "range_end": "AA=="}
_MOST_OPERATIONS = 128
"""In a transaction, by default."""


class Etcd(StreamingStore):
    name = "etcd"

    def __init__(self, workspace: Workspace, members: int) -> None:
        super().__init__(workspace)
        self.members: dict[int, Process] = {}
        """By client port."""
        self._leader_is_victim = False
        peer_urls = {f"etcd-{n + 1}": f"http://127.0.0.1:{free_port()}" for n in range(members)}
        cluster = ",".join(f"{name}={url}" for name, url in peer_urls.items())
        for name, peer_url in peer_urls.items():
            port = free_port()
            url = f"http://127.0.0.1:{port}"
            command = [
                *("etcd", f"--name={name}", f"--data-dir={workspace.path(name)}"),
                *(f"--listen-client-urls={url}", f"--advertise-client-urls={url}"),
                *(f"--listen-peer-urls={peer_url}", f"--initial-advertise-peer-urls={peer_url}"),
                f"--initial-cluster={cluster}",
            ]
            self.members[port] = workspace.start(name, command, environment=ETCD_ENVIRONMENT)
        for port, member in self.members.items():
            member.wait_until("ready", partial(http.is_ok, port, "/health"))

    @property
    def port(self) -> int:
        """The leader's, which is etcd at its best."""
        if self._leader_is_victim:
            return next(iter(self.members))
        for port in self.members:
            status = http.call(port, "POST", "/v3/maintenance/status", {})
            if status.get("leader") == status["header"]["member_id"]:
                return port
        raise BenchmarkError("etcd has lost its leader.")

    def load_in_bulk(self, numbers: range) -> Figures:
        port, started = self.port, time.perf_counter()
        for first in range(0, len(numbers), _MOST_OPERATIONS):
            batch = numbers[first : first + _MOST_OPERATIONS]
            puts = [{"request_put": {"key": key_of(number), "value": _VALUE}} for number in batch]
            http.call(port, "POST", "/v3/kv/txn", {"success": puts})
        return {"rate": len(numbers) / (time.perf_counter() - started)}

    def write_request(self) -> Request:
        return http.request(self.port, "POST", "/v3/kv/put", compact({"key": KEY, "value": _VALUE}))

    def read_request(self) -> Request:
        return http.request(self.port, "POST", "/v3/kv/range", compact({"key": KEY}))

    def documents(self) -> Iterator[tuple[str, dict]]:
        port, query = self.port, _EVERY_KEY | {"limit": 10_000}
        while True:
            page = http.call(port, "POST", "/v3/kv/range", query)
            yield from map(_key_and_document, page.get("kvs", ()))
            if not page.get("more"):
                return
            query["key"] = b64encode(b64decode(page["kvs"][-1]["key"]) + b"\0").decode()

    def changes_from_now(self) -> Request:
        port = self.port
        header = http.call(port, "POST", "/v3/kv/range", {"key": key_of(0)})["header"]
        watch = _EVERY_KEY | {"start_revision": int(header["revision"]) + 1}
        return http.stream_request(port, "/v3/watch", compact({"create_request": watch}))

    def changes_in(self, line: bytes) -> Iterator[tuple[str, dict]]:
        for event in msgspec.json.decode(line).get("result", {}).get("events", ()):
            yield _key_and_document(event["kv"])

    def choose_victim(self) -> tuple[Process, Iterator[int]]:
        """Returns the leader, and new documents. Avoids it from now on."""
        leader = self.members.pop(self.port)
        self._leader_is_victim = True
        return leader, iter(self.ledger.reserve(1_000_000))


def _key_and_document(pair: dict) -> tuple[str, dict]:
    return pair["key"], msgspec.json.decode(b64decode(pair["value"]))
