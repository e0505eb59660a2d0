"""A webhook: each batch is one POST, signed as https://www.standardwebhooks.com says.

Only the status of an answer is reported. Its body is a stranger's text, and may repeat a secret.
"""

import base64
import hashlib
import hmac
import ssl
import time
from contextlib import suppress
from http import HTTPStatus
from http.client import responses

import aiohttp
from msgspec import UNSET, Raw, Struct, UnsetType
from yarl import URL

from espresso.cluster.metadata.database import Database
from espresso.cluster.metadata.records import SinkRecord
from espresso.model import limits
from espresso.model.errors import BadRequest, EspressoError, Refused, TooLarge, Unavailable
from espresso.model.json_text import compact_json
from espresso.model.keys import Key
from replicator.engine.secrets import shown_url
from replicator.targets.changes import NULL, Change, ChangeTarget, Line, Part
from replicator.targets.http import deadline, open_session, reaching

_ANSWER_BYTES = 64 * limits.KIB
_LEAST_KEY_BYTES = 24
"""As Standard Webhooks asks."""
_BUSY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class _Posted(Struct, gc=False):
    """A change as a consumer is given it, with its place in the stream."""

    op: str
    table: str
    key: Key | UnsetType
    etag: str | UnsetType
    schema_version: int | UnsetType
    document: Raw
    before: Raw | UnsetType
    before_schema_version: int | UnsetType
    partition: int
    history: str
    scn: int
    time: str | None


class Webhook(ChangeTarget):
    def __init__(self, name: str, sink: SinkRecord, trust: ssl.SSLContext | bool) -> None:
        super().__init__(name, sink, trust)
        self._url, self._shown = _url_of(sink.to), shown_url(sink.to)
        self._key = _key_of(sink.secret) if sink.secret else None
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def send(self, database: Database, history: int, parts: list[Part]) -> None:
        changes = [_posted(part.line, change) for part in parts for change in part.changes]
        body = compact_json({"changes": changes})
        self._session = self._session or open_session(_with_public_authorities(self.trust))
        with reaching(self._shown):
            async with self._session.post(
                self._url,
                data=aiohttp.BytesPayload(body, content_type="application/json"),
                headers=self._headers(body),
                timeout=deadline(self.sink.breaker, len(body)),
                allow_redirects=False,
                auto_decompress=False,
            ) as response:
                # A connection is used again only if its answer was read to the end.
                while response.content.total_bytes < _ANSWER_BYTES:
                    if not await response.content.readany():
                        break
        if not 200 <= response.status < 300:
            raise _refusal(self._shown, response.status)

    def _headers(self, body: bytes) -> dict[str, str]:
        """The same changes have the same id, whichever replicator sends them, and however often."""
        id = f"msg_{self.sink.id}{hashlib.sha256(body).hexdigest()[:32]}"
        now = int(time.time())
        headers = {"webhook-id": id, "webhook-timestamp": str(now)}
        if self._key:
            signature = hmac.digest(self._key, f"{id}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        return headers


def _posted(line: Line, change: Change) -> _Posted:
    return _Posted(
        *(change.op, change.table, change.key, change.etag, change.schema_version),
        change.document,
        UNSET if change.before == NULL else change.before,
        change.before_schema_version,
        *(line.partition, line.history, line.scn, line.time),
    )


def _with_public_authorities(trust: ssl.SSLContext | bool) -> ssl.SSLContext | bool:
    """With --tls-ca, nodes trust no public authority. A webhook's receiver may still use one."""
    if isinstance(trust, bool) or not (own := trust.get_ca_certs(binary_form=True)):
        return trust
    both = ssl.create_default_context()
    both.load_verify_locations(cadata=b"".join(own))
    return both


def _url_of(text: str) -> URL:
    with suppress(ValueError, IndexError):  # The second is for a user in brackets and no host.
        # As it was written, since a receiver may have signed its query.
        url = URL(text, encoded=True)
        if url.host and url.port:
            return url
    raise BadRequest("A webhook's URL needs a host, and any port must be from 1 to 65535.")


def _key_of(secret: str) -> bytes:
    text = secret.removeprefix("whsec_").rstrip("=")
    with suppress(ValueError):
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        if secret.startswith("whsec_") and len(key) >= _LEAST_KEY_BYTES:
            return key
    raise BadRequest(
        f"A webhook's secret is whsec_ and then at least {_LEAST_KEY_BYTES} random bytes in "
        'base64. Make one with `echo "whsec_$(openssl rand -base64 32)"`.'
    )


def _refusal(url: str, status: int) -> EspressoError:
    answered = f"{url} answered {status} {responses.get(status, '')}".rstrip()
    if status >= 500 or status in _BUSY:
        return Unavailable(f"{answered}. See its log, and that of any proxy before it.")
    if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        return TooLarge(f"{answered}. A transaction is sent whole, so raise its limit on bodies.")
    if 300 <= status < 400:
        return Refused(f"{answered}, and a sink follows no redirect. Give it the final URL.")
    return Refused(f"{answered}. Check the sink's URL and secret, and see the receiver's log.")
