"""The way to one link's target. Every call on it needs the breaker's permit, and has a deadline."""

import logging
import random
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

import aiohttp
from msgspec import DecodeError, Struct, json

from espresso.cluster.records import LinkRecord
from espresso.concurrency import Signal
from espresso.dialling import why_unanswered
from espresso.model import limits
from espresso.model.errors import EspressoError, Refused, Unavailable
from replicator import protocol
from replicator.breaker import Breaker, Outcome, Permit, Transition

_SLOWEST_BYTES_PER_SECOND = 256 * limits.KIB
_ANSWER_BYTES = 256 * limits.KIB

Answer = TypeVar("Answer")

_log = logging.getLogger(__name__)


class TimedOut(Unavailable):
    code = "link_timed_out"


class Withdrawn(Exception):
    """The breaker opened while the call was being made ready."""


class _Problem(Struct):
    code: str
    detail: str


@dataclass(slots=True)
class Call:
    permit: Permit
    outcome: Outcome = Outcome.NOT_MADE
    cause: str = ""


class Line:
    def __init__(self, name: str, link: LinkRecord, session: aiohttp.ClientSession) -> None:
        self.name = name
        self.breaker = Breaker(link.breaker, self._on_transition)
        self.timeout_seconds = link.breaker.timeout_seconds
        self._link = link
        self._session = session
        self._url = random.choice(link.urls)
        self._may_admit = Signal()

    @asynccontextmanager
    async def call(self) -> AsyncIterator[Call]:
        """Waits for a permit. Whatever is costly to prepare belongs inside, after the wait."""
        while (permit := self.breaker.admit(time.monotonic())) is None:
            is_open = self.breaker.state == "open"
            await self._may_admit.wait(
                max(0.001, self.breaker.open_until - time.monotonic()) if is_open else None
            )
        call = Call(permit)
        try:
            yield call
        finally:
            self.breaker.record(permit, call.outcome, time.monotonic(), call.cause)
            self._may_admit.fire()

    async def until_closed(self) -> None:
        while self.breaker.state != "closed":
            await self._may_admit.wait()

    async def until_tripped(self) -> None:
        while self.breaker.state == "closed":
            await self._may_admit.wait()

    async def post(self, call: Call, path: str, message: object, answer: type[Answer]) -> Answer:
        if not self.breaker.honours(call.permit):
            raise Withdrawn
        url = self._url
        try:
            status, body = await self._exchange(url, path, protocol.pack(message))
        # A host name with an empty or overlong label fails as it is encoded, with a UnicodeError.
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            failure: EspressoError = (
                TimedOut(f"{url} did not answer in time.")
                if isinstance(error, TimeoutError)
                else Unavailable(f"Cannot reach {url}: {why_unanswered(url, error)}.")
            )
            call.outcome = Outcome.FAILURE
        else:
            call.outcome = Outcome.FAILURE if status >= 500 else Outcome.OWN_FAULT
            if status == 200:
                with suppress(Refused):
                    value = protocol.unpack(body, answer)
                    call.outcome = Outcome.SUCCESS
                    return value
            failure = _refusal(url, status, body)
        call.cause = failure.detail
        if url == self._url:
            urls = self._link.urls
            self._url = urls[(urls.index(url) + 1) % len(urls)]
        raise failure

    async def _exchange(self, url: str, path: str, data: bytes) -> tuple[int, bytes]:
        seconds = self.timeout_seconds + len(data) / _SLOWEST_BYTES_PER_SECOND
        token = self._link.token
        async with self._session.post(
            url + path,
            data=aiohttp.BytesPayload(data),
            headers={"Authorization": f"Bearer {token}"} if token else None,
            timeout=aiohttp.ClientTimeout(total=seconds, ceil_threshold=seconds + 1),
            allow_redirects=False,
        ) as response:
            body = b""
            while len(body) < _ANSWER_BYTES and (chunk := await response.content.readany()):
                body += chunk
            return response.status, body

    def _on_transition(self, transition: Transition) -> None:
        _log.log(
            logging.WARNING if transition.after == "open" else logging.INFO,
            "The breaker of the link '%s' went from %s to %s: %s",
            *(self.name, transition.before, transition.after, transition.cause),
        )


def open_session(trust: ssl.SSLContext | bool) -> aiohttp.ClientSession:
    """One for each link, so that a target that hangs takes no connection from another."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=trust), cookie_jar=aiohttp.DummyCookieJar()
    )


def _refusal(url: str, status: int, body: bytes) -> EspressoError:
    if status in (401, 403):
        advice = "Check the link's token, and that its scope has this database."
    elif status >= 500:
        advice = "See its log, and that of any proxy before it."
    else:
        advice = "Check that the link's URL is that of an Espresso node."
    try:
        problem = json.decode(body, type=_Problem)
    except (DecodeError, UnicodeError, RecursionError):
        return Refused(f"{url} answered {status}. {advice}")
    detail = " ".join(problem.detail[:1000].split())
    kind = protocol.OutOfStep if problem.code == protocol.OutOfStep.code else Refused
    return kind(f"{url} answered {status}: {detail}{f' {advice}' if status == 401 else ''}")
