"""What every request passes through: who may ask, how much at once, and how errors are told."""

import ipaddress
import logging
from functools import lru_cache

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware
from yarl import URL

from espresso.model.errors import (
    BadRequest,
    EspressoError,
    Forbidden,
    MethodNotAllowed,
    NotFound,
)
from espresso.router.budget import SHARE, Budget, Share
from espresso.router.responses import problem

_log = logging.getLogger(__name__)


def guard(advertised_host: str) -> Middleware:
    budget = Budget()

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        share = request[SHARE] = Share(budget)
        try:
            _require_local(request, advertised_host)
            path = request.rel_url.raw_path
            if path.endswith("/") and path != "/":
                raise BadRequest("The path ends in a slash. Leave it out; no key part is empty.")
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
            share.give_back()

    return middleware


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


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
