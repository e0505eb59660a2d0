import pytest

from tests.support.servers import Server


@pytest.fixture
def server(tmp_path):
    """Here each test has a node of its own, to stop and to look into."""
    with Server(tmp_path / "data", "--allow-schema-delete", "--relay-buffer=1MB") as running:
        yield running


@pytest.fixture
async def db(http):
    return await http.create_database(partitions=4)
