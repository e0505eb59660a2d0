"""What every request passes through: who may ask, how much at once, and how errors are told."""

import logging
from time import perf_counter

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from espresso.model.errors import BadRequest, EspressoError, MethodNotAllowed, NotFound, Overloaded
from espresso.router.access import Access, need_of
from espresso.router.budget import SHARE, Budget, Share
from espresso.router.connections import Connections
from espresso.router.metrics import Metrics
from espresso.router.responses import problem
from espresso.router.turnstile import Turnstile

_log = logging.getLogger(__name__)


def guard(access: Access, connections: Connections, metrics: Metrics) -> Middleware:
    budget, turnstile = Budget(connections.timeout), Turnstile()

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        started, connection = perf_counter(), request.transport
        share = request[SHARE] = Share(budget)
        connections.request_began(connection)
        try:
            access.admit(request)
            if connections.is_crowded and not _has_right_of_way(request):
                raise Overloaded("The node has too many requests under way. Slow down and retry.")
            if not (turnstile.try_to_pass() or _has_right_of_way(request)):
                await turnstile.wait()
            path = request.rel_url.raw_path
            if path.endswith("/") and path != "/":
                raise BadRequest("The path ends in a slash. Leave it out; no key part is empty.")
            response = await handler(request)
        except Exception as error:
            response = _answer_to(request, error)
        finally:
            share.give_back()
            access.release(connection)
            ended = perf_counter()
            connections.request_ended(connection, ended)
        # A stream's length says nothing of how quick the server is.
        metrics.count(request, response.status, None if response.prepared else ended - started)
        return response

    return middleware


def _has_right_of_way(request: web.Request) -> bool:
    """Other nodes and health checks, or a busy node would be taken for a dead one."""
    return need_of(request) in ("secret", "nothing")


def _answer_to(request: web.Request, error: Exception) -> web.Response:
    if isinstance(error, EspressoError):
        return problem(error.to_problem())
    if isinstance(error, web.HTTPMethodNotAllowed):
        allowed = ", ".join(sorted(error.allowed_methods))
        refusal = MethodNotAllowed(f"This path takes {allowed}, not {error.method:.20}.")
        return problem(refusal.to_problem(), {hdrs.ALLOW: allowed})
    if isinstance(error, web.HTTPNotFound):
        hint = "Documents are at /{database}/{table}/{key}, and the console is at /_console."
        return problem(NotFound(f"There is nothing at this path. {hint}").to_problem())
    if isinstance(error, web.HTTPBadRequest):
        return problem(BadRequest("This request is not what the route takes.").to_problem())
    _log.error("%s %r failed", request.method, request.rel_url.raw_path, exc_info=error)
    return problem(EspressoError("The server met an error. Its log has the cause.").to_problem())
