import pytest

from espresso import Client
from tests.support.proxy import Proxy


@pytest.fixture
async def client(server):
    async with Client(server.url) as connected:
        yield connected


@pytest.fixture
def messages(client, db):
    return client.table(db, "messages")


@pytest.fixture
async def proxy(server):
    async with Proxy(server.port) as path:
        path.url = f"http://127.0.0.1:{path.port}"
        yield path
