"""Who may do what.

A route says what it `needs`; one that says nothing is for the cluster's admins alone. Without an
admin secret there are no tokens: the server is then on loopback, and keeps only web pages out,
but for those of the origins that it was given.
"""

import asyncio
import hmac
import ipaddress
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, TypeVar

from aiohttp import hdrs, web
from yarl import URL

from espresso.cluster.catalog.tokens import hash_of
from espresso.cluster.metadata.records import EVERY_DATABASE, Role
from espresso.cluster.metadata.view import View
from espresso.model.errors import Forbidden, Unauthorized
from espresso.router.http.signatures import Signer

Need = Role | Literal["nothing", "any token", "secret"]
Handler = TypeVar("Handler", bound=Callable[..., Any])

_MOST_REMEMBERED = 1024
_MEETS: dict[Role, tuple[Need, ...]] = {
    "read": ("read",),
    "write": ("read", "write"),
    "link": ("link",),
    "admin": ("read", "write", "link", "admin"),
}


@dataclass(frozen=True, slots=True)
class Grant:
    """What the caller of a request may do."""

    name: str | None
    """None for the admin secret, and for anyone on a server that has none."""
    role: Role = "admin"
    database: str = EVERY_DATABASE
    is_anonymous: bool = False
    """The server has no admin secret, so it cannot tell its callers apart."""

    def allows(self, need: Need, database: str) -> bool:
        if need == "any token" or self.name is None:
            return True
        return need in _MEETS[self.role] and self.database in (database, EVERY_DATABASE)

    def require(self, need: Need, database: str) -> None:
        if not self.allows(need, database):
            wanted = "the admin secret" if need == "secret" else _describe(need, database)
            raise Forbidden(
                f"The token '{self.name}' has {_describe(self.role, self.database)}, and this "
                f"needs {wanted}."
            )


GRANT = web.RequestKey("grant", Grant)
_EVERYTHING = Grant(None)
_ANONYMOUS = Grant(None, is_anonymous=True)


def needs(need: Need) -> Callable[[Handler], Handler]:
    """On the database in the route's path; or, if there is none, on all databases."""

    def mark(handler: Handler) -> Handler:
        handler.need = need  # type: ignore[attr-defined]
        return handler

    return mark


def need_of(handler: object) -> Need:
    need: Need = getattr(handler, "need", "admin")
    return need


class Access:
    """Checks each request's token, and cuts off the requests of a token that is revoked."""

    def __init__(
        self, view: View, secret: str | None, advertised_host: str, origins: Collection[str]
    ) -> None:
        self.is_open = secret is None
        self._view = view
        self._secret_hash = hash_of(secret or "")
        self._advertised_host = advertised_host
        self._origins = origins
        self._signer = Signer(secret, view.cluster)
        self._grants: dict[str, Grant] = {}
        self._accepted: dict[str, tuple[str, Grant]] = {}
        """By header, so that a token is hashed once and not for each request."""
        self._in_use: dict[asyncio.Transport, str] = {}
        """The hash under which each connection's present request was let in."""
        view.watch_tokens(self._read_tokens)
        self._read_tokens()

    def admit_locally(self, request: web.Request) -> None:
        """A web page can send requests to loopback, or rebind its name to it. Both show here."""
        host = request.headers.get(hdrs.HOST)
        if host is not None and not _is_own_host(host, self._advertised_host):
            raise Forbidden(
                f"This server answers only under a loopback name, not {host!r:.80}. "
                "Use 127.0.0.1 or localhost."
            )
        origin = request.headers.get(hdrs.ORIGIN)
        if origin is not None and origin not in (f"{request.scheme}://{host}", *self._origins):
            raise Forbidden(
                f"Web pages from {origin!r:.80} may not use this server. --cors-origin names "
                "those that may."
            )
        request[GRANT] = _ANONYMOUS

    def admit(self, request: web.Request, need: Need, database: str) -> None:
        """Call `release` once the request has been answered."""
        if need != "nothing":
            grant = request[GRANT] = self._grant(request)
            grant.require(need, database)

    def sign(self, name: str | None, data: bytes) -> bytes:
        """On behalf of the token of this name, or else of the admin secret."""
        if name is not None and name not in self._view.tokens:
            raise Unauthorized("The token has just been revoked.")
        return self._signer.sign("" if name is None else self._view.tokens[name].hash, data)

    def admit_signed(
        self, request: web.Request, name: str | None, data: bytes, signature: bytes
    ) -> bool:
        """Whether the signature holds. If so, revoking its token cuts this request off too."""
        token = None if name is None else self._view.tokens.get(name)
        if name is not None and token is None:
            return False
        if not hmac.compare_digest(signature, self.sign(name, data)):
            return False
        if token and (connection := request.transport):
            self._in_use[connection] = token.hash
        return True

    def release(self, connection: asyncio.Transport | None) -> None:
        if connection:
            self._in_use.pop(connection, None)

    def _grant(self, request: web.Request) -> Grant:
        header = request.headers.get(hdrs.AUTHORIZATION, "")
        hash, grant = self._accepted.get(header) or self._check(header)
        if grant is not _EVERYTHING and (connection := request.transport):
            self._in_use[connection] = hash
        return grant

    def _check(self, header: str) -> tuple[str, Grant]:
        scheme, _, token = header.partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized("This needs a token. Send 'Authorization: Bearer' and the token.")
        hash = hash_of(token.strip())
        is_secret = hmac.compare_digest(hash, self._secret_hash)
        if (grant := _EVERYTHING if is_secret else self._grants.get(hash)) is None:
            raise Unauthorized("The token is not this cluster's, or has been revoked.")
        if len(self._accepted) < _MOST_REMEMBERED:
            self._accepted[header] = hash, grant
        return hash, grant

    def _read_tokens(self) -> None:
        self._accepted.clear()
        self._grants = {
            token.hash: Grant(name, token.role, token.database)
            for name, token in self._view.tokens.items()
        }
        for connection, hash in list(self._in_use.items()):
            if hash not in self._grants:
                connection.abort()


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _describe(role: Need, database: str) -> str:
    scope = "all databases" if database == EVERY_DATABASE else repr(database[:80])
    return f"the role '{role}' on {scope}"


@lru_cache(maxsize=64)
def _is_own_host(header: str, advertised_host: str) -> bool:
    try:
        url = URL(f"//{header}")
        host = url.raw_host if url.raw_user is None and url.raw_path in ("", "/") else None
    except (ValueError, IndexError):  # yarl raises the second for a user in brackets and no host.
        return False
    return host is not None and (is_loopback(host) or host == advertised_host)
