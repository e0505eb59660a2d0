"""The route table."""

from collections.abc import Callable, Iterable

from aiohttp import web

from espresso.cluster.definitions import Definitions
from espresso.cluster.gateway import Gateway
from espresso.router import pages
from espresso.router.access import Access
from espresso.router.batches import Batches
from espresso.router.cluster import Cluster
from espresso.router.connections import Connections
from espresso.router.documents import Documents
from espresso.router.guards import guard
from espresso.router.metrics import Metrics
from espresso.router.schemas import Schemas
from espresso.router.tokens import Tokens


def make_app(
    gateway: Gateway,
    definitions: Definitions,
    access: Access,
    connections: Connections,
    metrics: Metrics,
    *,
    is_in_sync: Callable[[], bool],
    allow_schema_delete: bool,
    other_routes: Iterable[web.RouteDef],
) -> web.Application:
    app = web.Application(middlewares=[guard(access, connections, metrics)])
    # Routes are tried in order, so the busiest come first.
    app.add_routes(Documents(gateway).routes())
    app.add_routes(Batches(gateway).routes())
    app.add_routes(Schemas(gateway, definitions, allow_delete=allow_schema_delete).routes())
    app.add_routes(Cluster(gateway, is_in_sync).routes())
    app.add_routes([*Tokens(gateway, access).routes(), *metrics.routes(), *pages.routes()])
    app.add_routes(other_routes)
    return app
