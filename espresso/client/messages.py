"""Requests and answers, apart from the node that they pass through."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec

from espresso.model.conditions import parse_tags
from espresso.model.errors import BadRequest, EspressoError
from espresso.model.keys import KeyPart

IDEMPOTENCY_KEY = "Idempotency-Key"
SCHEMA_VERSION = "Espresso-Schema-Version"

Shape = TypeVar("Shape")
Parameter = str | int | bool | list[str] | None


@dataclass(frozen=True, slots=True)
class Route:
    """Names a partition, whose master is the best node to ask."""

    database: str
    first_part: KeyPart


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    target: str
    """The path and query, already percent-encoded."""
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    route: Route | None = None
    is_stream: bool = False
    """Whether the body of a successful answer is left unread."""

    @property
    def is_write(self) -> bool:
        return IDEMPOTENCY_KEY in self.headers


@dataclass(frozen=True, slots=True)
class Answer:
    response: aiohttp.ClientResponse
    body: bytes

    @property
    def is_success(self) -> bool:
        return 200 <= self.response.status < 300

    def decode(self, shape: type[Shape]) -> Shape:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except ValueError as error:
            raise EspressoError(
                f"The answer from {self.response.url.origin()} is not what Espresso sends "
                f"({error}). Check the URL, and that the client is as new as the server."
            ) from None

    def results(self) -> list[dict[str, Any]]:
        """Of a request for several documents: for each, its result or its problem."""
        return self.decode(_Results).results

    def problem(self) -> EspressoError | None:
        """The error that it carries, or None if that is not Espresso's own."""
        try:
            msgspec.json.decode(self.body, type=_Problem)
        except ValueError:
            return None
        return EspressoError.from_problem(msgspec.json.decode(self.body))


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
    if if_match is not None:
        headers["If-Match"] = ", ".join(parse_tags(if_match, "if_match"))
    if if_none_match is not None:
        headers["If-None-Match"] = ", ".join(parse_tags(if_none_match, "if_none_match"))
    return headers
