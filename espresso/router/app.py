"""The HTTP API's routes, put together behind their guard."""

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
from espresso.router.guards import Guard
from espresso.router.metrics import Metrics
from espresso.router.routes import Routes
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
) -> Guard:
    routes = [
        *Documents(gateway).routes(),
        *Batches(gateway).routes(),
        *Schemas(gateway, definitions, allow_delete=allow_schema_delete).routes(),
        *Cluster(gateway, is_in_sync).routes(),
        *Tokens(gateway, access).routes(),
        *metrics.routes(),
        *pages.routes(),
        *other_routes,
    ]
    return Guard(Routes(routes), access, connections, metrics)
