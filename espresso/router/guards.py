"""What every request passes through: who may ask, how much at once, and how errors are told."""

import ipaddress
import logging
from functools import lru_cache

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware
from yarl import URL

from espresso.model import limits
from espresso.model.errors import (
    BadRequest,
    EspressoError,
    Forbidden,
    MethodNotAllowed,
    NotFound,
    Overloaded,
)
from espresso.router.responses import problem

_BODIES_BYTES = 4 * limits.BULK_BYTES
"""The most that all requests under way may hold."""

_log = logging.getLogger(__name__)


def guard(advertised_host: str) -> Middleware:
    held_bytes = 0

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        nonlocal held_bytes
        size = _body_bound(request)
        held_bytes += size
        try:
            _require_local(request, advertised_host)
            path = request.rel_url.raw_path
            if path.endswith("/") and path != "/":
                raise BadRequest("The path ends in a slash. Leave it out; no key part is empty.")
            if size and held_bytes > _BODIES_BYTES:
                raise Overloaded("The node is busy with other large requests. Retry shortly.")
            return await handler(request)
        except EspressoError as error:
            return problem(error.to_problem())
        except web.HTTPMethodNotAllowed as error:
            allowed = ", ".join(sorted(error.allowed_methods))
            refusal = MethodNotAllowed(f"This path takes {allowed}, not {error.method:.20}.")
            return problem(refusal.to_problem(), {hdrs.ALLOW: allowed})
        except web.HTTPNotFound:
            hint = "Documents are at /{database}/{table}/{key}, and definitions at /_schemas."
            return problem(NotFound(f"There is nothing at this path. {hint}").to_problem())
        except web.HTTPException:
            raise
        except Exception:
            _log.exception("%s %r failed", request.method, request.rel_url.raw_path)
            failure = EspressoError("The server met an error. Its log has the cause.")
            return problem(failure.to_problem())
        finally:
            held_bytes -= size

    return middleware


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _body_bound(request: web.Request) -> int:
    if not request.body_exists:
        return 0
    size = request.content_length
    if size is None or hdrs.CONTENT_ENCODING in request.headers:
        is_batch = "/_" in request.rel_url.raw_path
        return limits.BULK_BYTES if is_batch else limits.DOCUMENT_BYTES
    return min(size, limits.BULK_BYTES)


def _require_local(request: web.Request, advertised_host: str) -> None:
    """A web page can send requests to loopback, or rebind its own name to it. Both show here."""
    host = request.headers.get(hdrs.HOST)
    if host is not None and not _is_own_host(host, advertised_host):
        raise Forbidden(
            f"This server answers only under a loopback name, not {host!r:.80}. "
            "Use 127.0.0.1 or localhost."
        )
    origin = request.headers.get(hdrs.ORIGIN)
    if origin is not None and origin != f"{request.scheme}://{host}":
        raise Forbidden(f"Web pages from {origin!r:.80} may not use this server.")


@lru_cache(maxsize=64)
def _is_own_host(header: str, advertised_host: str) -> bool:
    try:
        url = URL(f"//{header}")
        host = url.raw_host if url.raw_user is None and url.raw_path in ("", "/") else None
    except ValueError:
        return False
    return host is not None and (is_loopback(host) or host == advertised_host)
