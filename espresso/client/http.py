"""The client's HTTP requests and answers, and a single exchange of them with one node.

A request is sent at most once here, and a failure says whether it was sent.
"""

import asyncio
import io
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import urlencode

import aiohttp
import msgspec
from aiohttp.connector import Connection
from yarl import URL

from espresso.connection_errors import why_unanswered
from espresso.model import limits, tls
from espresso.model.conditions import parse_tags
from espresso.model.errors import (
    BadRequest,
    DatabaseNotFound,
    EspressoError,
    SetupError,
    TableNotFound,
)
from espresso.model.json_text import exact_decoder
from espresso.model.keys import Key, KeyPart

IDEMPOTENCY_KEY = "Idempotency-Key"
SCHEMA_VERSION = "Espresso-Schema-Version"

Shape = TypeVar("Shape")
Parameter = str | int | bool | list[str] | None

_CONNECT_TIMEOUT = aiohttp.ClientTimeout(sock_connect=3.0)
_CONNECTIONS_PER_NODE = 128


class PartitionKey(msgspec.Struct, frozen=True):
    """What decides a request's partition, whose master is the best node to ask."""

    database: str
    first_parts: frozenset[KeyPart]


def partition_key(database: str, keys: Iterable[Key]) -> PartitionKey | None:
    first_parts = frozenset([key[0] for key in keys if key])
    return PartitionKey(database, first_parts) if first_parts else None


class Request(msgspec.Struct, frozen=True):
    method: str
    target: str
    """The path and query, already percent-encoded."""
    body: bytes | None = None
    headers: Mapping[str, str] = {}
    partition_key: PartitionKey | None = None
    is_stream: bool = False
    """Whether the body of a successful answer is left unread."""
    is_slow: bool = False
    """Whether a node may work on it for long, as on a sort or an aggregate."""

    @property
    def is_write(self) -> bool:
        return IDEMPOTENCY_KEY in self.headers

    @property
    def is_drop(self) -> bool:
        """No key makes one safe to repeat, as its name may by then be another table's."""
        return self.method.upper() == "DELETE" and self.target.startswith("/_schemas/")


class Answer(msgspec.Struct, frozen=True):
    response: aiohttp.ClientResponse
    body: bytes

    @property
    def is_success(self) -> bool:
        return 200 <= self.response.status < 300

    def decode(self, shape: type[Shape]) -> Shape:
        try:
            return cast(Shape, exact_decoder(cast(type, shape))(self.body))
        except (ValueError, RecursionError) as error:
            raise _strange(f"The answer from {self.response.url.origin()}", error) from None

    def number(self, header: str) -> int:
        try:
            return int(self.response.headers.get(header, ""))
        except ValueError as error:
            raise _strange(f"The answer's header {header}", error) from None

    def results(self) -> list[dict[str, Any]]:
        """The result or problem of each document, in a request for several."""
        return self.decode(_Results).results

    def problem(self) -> EspressoError | None:
        """The error that it carries, or None if that is not Espresso's own."""
        try:
            msgspec.json.decode(self.body, type=_Problem)
        except (ValueError, RecursionError):
            return None
        return error_of(self.decode(dict))


def shaped(part: object, shape: type[Shape]) -> Shape:
    """A part of an answer that has been read as plain JSON."""
    try:
        return msgspec.convert(part, shape)
    except ValueError as error:
        raise _strange("The answer", error) from None


def is_success(result: Mapping[str, Any]) -> bool:
    """Of one of an answer's `results`. Any other is a problem."""
    return result.get("status") in range(200, 300)


def _strange(answer: str, cause: Exception) -> EspressoError:
    return EspressoError(
        f"{answer} is not what Espresso sends ({cause}). "
        "Check the URL, and that the client is as new as the server."
    )


def error_of(problem: Mapping[str, Any]) -> EspressoError:
    """The server's advice is for HTTP, so a note in the traceback gives that for Python."""
    error = EspressoError.from_problem(problem)
    if isinstance(error, TableNotFound | DatabaseNotFound):
        error.add_note(
            "In Python, client.schemas.databases() lists what there is, and "
            "client.schemas.put_table(database, table, key=...) creates a table and its database."
        )
    return error


Send = Callable[[Request], Awaitable[Answer]]


class _Results(msgspec.Struct):
    results: list[dict[str, Any]]


class _Problem(msgspec.Struct):
    status: int
    code: str
    detail: str


def query(**parameters: Parameter) -> str:
    """Leaves out what is None or False, and repeats a name for each item of a list."""
    given = {
        name: "true" if value is True else value
        for name, value in parameters.items()
        if value is not None and value is not False
    }
    try:
        text = urlencode(given, doseq=True)
    except UnicodeError as error:
        raise BadRequest(f"The query cannot be written as UTF-8 text: {error}.") from None
    return f"?{text}" if text else ""


def read_headers(schema_version: int | None) -> dict[str, str]:
    return {} if schema_version is None else {SCHEMA_VERSION: str(schema_version)}


def require_etags(if_match: object, if_none_match: object) -> None:
    if not (if_match is None or isinstance(if_match, str)):
        raise BadRequest(
            'if_match takes an ETag, such as `found.etag`, or "*" for any document, '
            f"not a {type(if_match).__name__}."
        )
    if not (if_none_match is None or isinstance(if_none_match, str)):
        raise BadRequest(
            f"if_none_match takes text, not a {type(if_none_match).__name__}. "
            'To only create, write if_none_match="*".'
        )


def write_headers(
    idempotency_key: str | None = None,
    schema_version: int | None = None,
    if_match: str | None = None,
    if_none_match: str | None = None,
) -> dict[str, str]:
    headers = read_headers(schema_version)
    if idempotency_key is None:
        # The time comes first, so that new keys land together in the server's index.
        idempotency_key = f"{time.time_ns():016x}{secrets.token_hex(10)}"
    elif not (idempotency_key.isascii() and idempotency_key.isprintable()):
        raise BadRequest("An idempotency key must be printable ASCII. A UUID makes a good one.")
    headers[IDEMPOTENCY_KEY] = idempotency_key
    require_etags(if_match, if_none_match)
    if if_match is not None:
        headers["If-Match"] = ", ".join(parse_tags(if_match, "if_match"))
    if if_none_match is not None:
        headers["If-None-Match"] = ", ".join(parse_tags(if_none_match, "if_none_match"))
    return headers


_HEALTH = Request("GET", "/_health")


class NoAnswer(Exception):
    def __init__(self, url: str, cause: str, *, was_sent: bool = True) -> None:
        super().__init__(f"{url}: {cause}")
        self.was_sent = was_sent


def base_url(text: str) -> str:
    """The URL to which paths are added."""
    if "@" in text:
        raise SetupError("A server's URL takes no user or password. Give a token instead.")
    with suppress(ValueError):
        # It is judged as it will be dialled, since encoding an odd host can spoil it.
        url = URL(str(URL(text.strip())), encoded=True)
        host = (url.raw_host or "").encode("idna")
        has_host = bool(host) and host.decode().isprintable()
        if url.scheme in ("http", "https") and has_host and not (url.query_string or url.fragment):
            return str(url).rstrip("/")
    raise SetupError(f"{text!r:.200} is not a URL such as http://127.0.0.1:7400.")


class Connections:
    """The client's connections, with its token and the authorities that it trusts."""

    def __init__(self, token: str | None, tls_ca: str | Path | None) -> None:
        if token and not (token.isascii() and token.isprintable()):
            raise SetupError("The token must be one line of printable ASCII. Copy it again.")
        self._authorization = {"Authorization": f"Bearer {token}"} if token else {}
        self._trust = tls.trusting(tls_ca)
        self._connectors: dict[bool, aiohttp.TCPConnector] = {}

    async def exchange(self, url: str, request: Request) -> Answer:
        connector = self._connector(is_pooled=not request.is_stream)
        return await _exchange(connector, url, request, {**request.headers, **self._authorization})

    async def ask_health(self, url: str) -> Answer:
        """Goes without the token, since it is not yet known who listens there."""
        return await _exchange(self._connector(is_pooled=False), url, _HEALTH, {})

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            for connector in self._connectors.values():
                stack.push_async_callback(connector.close)

    def _connector(self, *, is_pooled: bool) -> aiohttp.TCPConnector:
        """Streams and health checks must not take or await a pooled connection."""
        # In Python 3.11 a `cached_property` has a lock, which a fork could leave held.
        if is_pooled not in self._connectors:
            # The limit is per node, so that a hung one cannot take the connections of the others.
            self._connectors[is_pooled] = aiohttp.TCPConnector(
                ssl=self._trust,
                limit=0,
                limit_per_host=_CONNECTIONS_PER_NODE if is_pooled else 0,
                force_close=not is_pooled,
            )
        return self._connectors[is_pooled]


async def _exchange(
    connector: aiohttp.TCPConnector, url: str, request: Request, headers: dict[str, str]
) -> Answer:
    """Takes a connection and sends the request on it, with no `aiohttp.ClientSession`.

    After a lost connection a session resends a PUT or DELETE, and hides that it was sent twice. Its
    cookies, redirects and proxies are of no use here either, and take time in every request.
    """
    body = request.body
    if body is not None:
        headers["Content-Type"] = "application/json"
    try:
        outgoing = aiohttp.ClientRequest(
            request.method,
            URL(url + request.target, encoded=True),
            headers=headers,
            data=io.BytesIO(body) if body and len(body) > limits.MIB else body,
            loop=asyncio.get_running_loop(),
        )
        connection = await connector.connect(outgoing, [], _CONNECT_TIMEOUT)
    except TimeoutError as error:
        raise NoAnswer(url, "connecting timed out", was_sent=False) from error
    except (aiohttp.ClientError, OSError) as error:
        raise NoAnswer(url, why_unanswered(url, error), was_sent=False) from error
    try:
        response = await _send(outgoing, connection)
        if request.is_stream and response.status == 200:
            return Answer(response, b"")
        return Answer(response, await response.read())
    except aiohttp.ClientResponseError as error:
        raise NoAnswer(url, why_unanswered(url, error)) from error
    except (aiohttp.ClientError, OSError) as error:
        # Past its health check, a node's URL is known to have the right scheme.
        cause = why_unanswered(url, error) if request is _HEALTH else "the connection was lost"
        raise NoAnswer(url, cause) from error


async def _send(request: aiohttp.ClientRequest, connection: Connection) -> aiohttp.ClientResponse:
    """Waits for the response's headers. The response gives the connection back at its end."""
    assert connection.protocol is not None
    connection.protocol.set_response_params(
        skip_payload=request.method == "HEAD", read_until_eof=True
    )
    try:
        response = await request.send(connection)
        return await response.start(connection)
    except BaseException:
        # Its answer may yet come, and must not be taken for that of another request.
        if request.response:
            request.response.close()
        connection.close()
        raise
