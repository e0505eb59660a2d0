"""Keeps a target's definition of one database ahead of its data, and notices if it is replaced."""

import logging
import time

from espresso.cluster.database import Database
from espresso.cluster.view import View
from espresso.concurrency import Signal
from espresso.model.backoff import backoff
from espresso.model.errors import EspressoError
from replicator.line import Line, Withdrawn
from replicator.protocol import Definition, Hello, OutOfStep, Welcome

_IDLE_SECONDS = 2.0
"""An idle link still asks after its target: a restored one needs all the data again."""

_log = logging.getLogger(__name__)


class Greeter:
    def __init__(self, view: View, line: Line, database: str) -> None:
        self.welcome: Welcome | None = None
        self.error: str | None = None
        self.busy_at = 0.0
        """When the link last had anything else to do."""
        self.changed = Signal()
        self._view = view
        self._line = line
        self._database = database
        self._told: Database | None = None

    def has_told(self, database: Database) -> bool:
        told = self._told
        return told is not None and (
            told is database
            or (told.record.tables, told.record.datacenters)
            == (database.record.tables, database.record.datacenters)
        )

    def start_again(self) -> None:
        self._told = None
        self._view.changed.fire()

    async def run(self) -> None:
        delays = backoff(0.1, 5.0)
        while database := self._view.databases.get(self._database):
            if self.has_told(database) and time.monotonic() - self.busy_at < _IDLE_SECONDS:
                await self._view.changed.wait(self.busy_at + _IDLE_SECONDS - time.monotonic())
                continue
            try:
                await self._greet(database)
            except Withdrawn:
                continue
            except EspressoError as error:
                if isinstance(error, OutOfStep):
                    self._told = None
                if error.detail != self.error:
                    _log.warning("The link '%s' is held up: %s", self._line.name, error.detail)
                self.error = error.detail
                await self._pause(database, next(delays))
            else:
                self.error, self.busy_at, delays = None, time.monotonic(), backoff(0.1, 5.0)
                self.changed.fire()

    async def _pause(self, database: Database, seconds: float) -> None:
        """A new schema cuts it short, as that may be the very fix."""
        await self._view.until(
            lambda: self._view.databases.get(database.id) is not database, seconds
        )

    async def _greet(self, database: Database) -> None:
        definition = None if self.has_told(database) else _definition_of(database)
        hello = Hello(self._view.cluster, inbound_name(self._view, self._line.name), definition)
        async with self._line.call() as call:
            welcome = await self._line.post(call, f"/{database.name}/_link", hello, Welcome)
        is_same = self.welcome is not None and self.welcome.target == welcome.target
        self._told = database if definition or is_same else None
        self.welcome = welcome


def inbound_name(view: View, link: str) -> str:
    return f"{view.datacenter}/{link}"


def _definition_of(database: Database) -> Definition:
    schemas = [schema.definition for schema in database.schemas.values()]
    record = database.record
    return Definition(database.partitions, record.tables, schemas, record.datacenters)
