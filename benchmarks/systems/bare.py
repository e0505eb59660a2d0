"""The ceiling: one aiohttp process that answers Espresso's requests, and stores nothing."""

import sys
from functools import partial

from benchmarks.documents import TEXT
from benchmarks.load import http
from benchmarks.load.http import KEY, Request
from benchmarks.systems.store import HttpStore
from benchmarks.workspace import Workspace, free_port

_SERVER = """
import sys
import uvloop
from aiohttp import web

port, document = int(sys.argv[1]), sys.argv[2].encode()

async def get(request):
    return web.Response(body=document, content_type="application/json")

async def put(request):
    await request.read()
    return web.Response(status=201, body=b"{}", content_type="application/json")

app = web.Application()
app.add_routes([web.get("/{key}", get), web.put("/{key}", put)])
web.run_app(app, host="127.0.0.1", port=port, access_log=None, loop=uvloop.new_event_loop())
"""


class Bare(HttpStore):
    name = "bare aiohttp"

    def __init__(self, workspace: Workspace, documents: int) -> None:
        super().__init__(workspace)
        self.readable = range(documents)
        self._port = free_port()
        server = workspace.start("bare", [sys.executable, "-c", _SERVER, self._port, TEXT])
        server.wait_until("ready", partial(http.is_ok, self._port, "/0"))

    def write_request(self) -> Request:
        return http.request(self._port, "PUT", f"/{KEY}", TEXT)

    def read_request(self) -> Request:
        return http.request(self._port, "GET", f"/{KEY}")
