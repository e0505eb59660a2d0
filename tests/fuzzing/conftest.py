import asyncio

import pytest

from tests.fuzzing.target import Target
from tests.support.servers import Server


@pytest.fixture(scope="session")
def fuzzed_server(tmp_path_factory):
    """Not the shared one, so that a fault here fails no other test."""
    with Server(tmp_path_factory.mktemp("fuzzed") / "data", "--allow-schema-delete") as running:
        yield running


@pytest.fixture
def target(fuzzed_server):
    with asyncio.Runner() as runner:
        target = Target(fuzzed_server, runner.run)
        runner.run(target.open())
        yield target
        runner.run(target.close())
