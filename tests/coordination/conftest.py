import secrets

import pytest

from tests.support.zookeeper import ZooKeeperServer, require_zookeeper


@pytest.fixture(scope="session")
def zookeeper(tmp_path_factory):
    require_zookeeper()
    with ZooKeeperServer(tmp_path_factory.mktemp("zookeeper")) as server:
        yield server


@pytest.fixture
def chroot():
    return f"/tests/{secrets.token_hex(4)}"
