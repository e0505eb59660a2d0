"""Real `espresso serve` processes, and plain HTTP to them."""

import asyncio
import json
import os
import secrets
import select
import signal
import ssl
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from yarl import URL

from tests.support.forks import Fork
from tests.support.waiting import free_port

ESPRESSO = [sys.executable, "-m", "espresso"]

MESSAGE = {
    "type": "record",
    "name": "Message",
    "fields": [
        {"name": "mailbox", "type": "string"},
        {"name": "id", "type": "long"},
        {"name": "subject", "type": "string", "default": ""},
        {"name": "reads", "type": "long", "default": 0},
    ],
}


class Server:
    def __init__(self, data, *flags, port=None, prefix=(), program=None):
        """`prefix` is a program to run the server under, such as strace.

        With no `program`, and no prefix or a Python script for one, the server is a fork, which
        starts much sooner. All of espresso is then imported before the script runs.
        """
        self.data = Path(data)
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.flags = [str(flag) for flag in flags]
        self.prefix = list(prefix)
        self.program = program
        self.process = None
        self._log = self.data.with_name(f"{self.data.name}-{self.port}.log")

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        assert "Traceback" not in self.log, self.log

    @property
    def log(self):
        return self._log.read_text()

    @property
    def _is_fork(self):
        return not self.program and self.prefix[:1] in ([], [sys.executable])

    def spawn(self):
        arguments = ["serve", f"--data={self.data}", f"--listen=127.0.0.1:{self.port}", *self.flags]
        with self._log.open("a") as log:
            if self._is_fork:
                self.process = Fork(arguments, launcher=self.prefix[1:], stderr=log)
                self.process.stdin.close()
            else:
                self.process = subprocess.Popen(
                    [*self.prefix, *(self.program or ESPRESSO), *arguments],
                    stdout=subprocess.PIPE,
                    stderr=log,
                    start_new_session=True,
                )

    def wait_until_ready(self):
        output = select.poll()
        output.register(self.process.stdout)
        if not (output.poll(60_000) and b"ready" in self.process.stdout.readline()):
            self.kill()
            raise AssertionError(f"the server did not start:\n{self.log}")

    def start(self):
        self.spawn()
        self.wait_until_ready()
        return self

    async def restart(self):
        """Lets the test's other tasks run meanwhile."""
        self.kill()
        await asyncio.to_thread(self.start)

    def send_signal(self, number):
        os.killpg(self.process.pid, number)

    def stop(self, number=signal.SIGTERM):
        if self.process.poll() is None:
            self.send_signal(number)
        self.process.wait(30)
        self.process.stdout.close()
        return self.process.returncode

    def kill(self):
        self.stop(signal.SIGKILL)

    def memory(self, field="VmRSS"):
        assert not self._is_fork, "A fork shares its memory. Give `program=ESPRESSO`."
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024


class SkewedServer(Server):
    """A datacenter of one node, whose wall clock a test can set."""

    def __init__(self, folder, name, *flags):
        self._clock = folder / f"{name}.clock"
        self._clock.write_bytes(bytes(8))
        launcher = [sys.executable, Path(__file__).with_name("skewed_clock.py"), self._clock]
        flags = (f"--datacenter={name}", "--allow-schema-delete", *flags)
        super().__init__(folder / name, *flags, prefix=launcher)

    def skew(self, seconds):
        with self._clock.open("r+b") as file:
            file.write((seconds * 10**9).to_bytes(8, signed=True))


@dataclass
class Answer:
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def __repr__(self):
        return f"<{self.status} {self.body[:400]!r}>"


class Http:
    """Sends each path exactly as written, and each request exactly once."""

    def __init__(self, url, token=None, tls_ca=None, keep_alive=True):
        """A server with a short `--client-timeout` may cut a kept connection as it is reused."""
        self.url = url
        self._keep_alive = keep_alive
        self._headers = {"Authorization": f"Bearer {token}"} if token else None
        self._trust = ssl.create_default_context(cafile=tls_ca) if tls_ca else True

    async def __aenter__(self):
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, ssl=self._trust, force_close=not self._keep_alive
            ),
            headers=self._headers,
            middlewares=[_no_silent_resend],
        )
        return self

    async def __aexit__(self, *_):
        await self.session.close()

    async def request(self, method, path, body=None, headers=None):
        """A body that is not bytes is sent as compact JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()
        url = URL(self.url + path, encoded=True)
        async with self.session.request(method, url, data=body, headers=headers) as response:
            return Answer(response.status, response.headers, await response.read())

    def get(self, path, headers=None):
        return self.request("GET", path, None, headers)

    def put(self, path, body=None, headers=None):
        return self.request("PUT", path, body, headers)

    def post(self, path, body=None, headers=None):
        return self.request("POST", path, body, headers)

    def patch(self, path, body=None, headers=None):
        return self.request("PATCH", path, body, headers)

    def delete(self, path, headers=None):
        return self.request("DELETE", path, None, headers)

    async def create_database(self, **settings):
        """Makes a database with a table `messages` of MESSAGE, and returns its name."""
        name = f"db{secrets.token_hex(4)}"
        answer = await self.put(f"/_schemas/{name}", settings)
        assert answer.status == 201, answer
        await self.create_table(name, "messages", ["mailbox", "id"], MESSAGE)
        return name

    async def create_table(self, database, table, key, schema, **settings):
        answer = await self.put(
            f"/_schemas/{database}/{table}", {"key": key, "schema": schema, **settings}
        )
        assert answer.status == 201, answer

    async def list_all(self, path):
        documents, query = [], "?limit=1000"
        while True:
            answer = await self.get(path + query)
            assert answer.status == 200, answer
            page = answer.json
            documents += page["documents"]
            if page["next"] is None:
                return documents
            query = f"?limit=1000&after={page['next']}"

    async def lines(self, database, **options):
        """The whole stream so far."""
        answer = await self.post(f"/{database}/_changes", {"follow": False, **options})
        assert answer.status == 200, answer
        return [json.loads(line) for line in answer.body.splitlines()]

    async def changes(self, database, **options):
        lines = await self.lines(database, **options)
        assert lines[-1]["type"] == "checkpoint", lines[-1]
        return [change for line in lines for change in line.get("changes", ())]

    async def follow(self, database, **options):
        """Yields lines until the stream ends. Use it inside `contextlib.aclosing`."""
        async with self.session.post(f"{self.url}/{database}/_changes", json=options) as response:
            assert response.status == 200, await response.text()
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    yield json.loads(line)


async def _no_silent_resend(request, handler):
    try:
        return await handler(request)
    except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError) as error:
        raise _NotRetried from error


class _NotRetried(aiohttp.ClientConnectionError):
    pass
