"""A server's port, and the HTTP server on it."""

import errno
import logging
import resource
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError

from espresso.cli.settings import Address, Settings
from espresso.concurrency import background
from espresso.model import limits
from espresso.model.errors import SetupError
from espresso.router.access import is_loopback
from espresso.router.connections import Connections

_SHUTDOWN_SECONDS = 3.0
_URL_BYTES = 64 * limits.KIB
"""Has room for a cursor of 1,024 partitions."""
_OPEN_FILES = 65_536

_log = logging.getLogger(__name__)


def listen(settings: Settings) -> socket.socket:
    address = settings.listen
    if not is_loopback(address.host):
        if settings.token is None:
            raise SetupError(
                f"Anyone who reaches {address.host} could read and write. Give --token (or "
                f"ESPRESSO_TOKEN) an admin secret, or stay on loopback with "
                f"--listen 127.0.0.1:{address.port}."
            )
        if settings.tls_cert is None:
            _log.warning("Without --tls-cert, tokens and data cross the network in the clear")
    _allow_many_connections()
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        cause = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise SetupError(
            f"Cannot listen on {address}: {cause}. Stop what is using it, or choose another port."
        ) from error


def own_url(settings: Settings, listener: socket.socket) -> str:
    host = settings.listen.host
    address = Address(
        socket.gethostname() if host in ("0.0.0.0", "::") else host, listener.getsockname()[1]
    )
    return settings.advertise or f"{'https' if settings.tls_cert else 'http'}://{address}"


@asynccontextmanager
async def serving(
    app: web.Application,
    listener: socket.socket,
    tls: ssl.SSLContext | None,
    connections: Connections,
) -> AsyncIterator[None]:
    logging.getLogger("aiohttp.server").addFilter(_is_not_bad_http)
    runner = web.AppRunner(
        app,
        access_log=None,
        auto_decompress=False,
        max_line_size=_URL_BYTES,
        shutdown_timeout=_SHUTDOWN_SECONDS,
    )
    await runner.setup()
    assert runner.server is not None
    try:
        await web.SockSite(runner, listener, ssl_context=tls, backlog=4096).start()
        async with background() as tasks:
            tasks.start(connections.sweep(runner.server))
            yield
    finally:
        await runner.cleanup()


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    with suppress(ValueError, OSError):  # macOS has a lower limit than it admits to.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _is_not_bad_http(record: logging.LogRecord) -> bool:
    """A client that speaks broken HTTP has had its 400. The error would quote its headers here."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
