import pytest

from tests.support.zookeeper import ZooKeeperServer, require_zookeeper


@pytest.fixture(scope="package")
def zookeeper(tmp_path_factory):
    """Tests that pause a node need this: it might be holding the embedded coordinator's lock."""
    require_zookeeper()
    with ZooKeeperServer(tmp_path_factory.mktemp("zookeeper")) as server:
        yield server
