"""The definitions of databases and tables."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from espresso.client.encoding import encode
from espresso.client.messages import Answer, Request, query, write_headers
from espresso.client.results import DatabaseDefinition, TableVersion
from espresso.model.names import require_name


class _Databases(Struct):
    databases: dict[str, DatabaseDefinition]


class Schemas:
    """`Client.schemas`. A put creates or changes, and a setting left out keeps its value."""

    def __init__(self, send: Callable[[Request], Awaitable[Answer]]) -> None:
        self._send = send

    async def databases(self) -> dict[str, DatabaseDefinition]:
        return (await self._send(Request("GET", "/_schemas"))).decode(_Databases).databases

    async def database(self, name: str) -> DatabaseDefinition:
        return (await self._send(Request("GET", _path(name)))).decode(DatabaseDefinition)

    async def put_database(
        self,
        name: str,
        *,
        partitions: int | None = None,
        replicas: int | None = None,
        min_in_sync: int | None = None,
    ) -> DatabaseDefinition:
        answer = await self._put(
            _path(name), partitions=partitions, replicas=replicas, min_in_sync=min_in_sync
        )
        return answer.decode(DatabaseDefinition)

    async def put_table(
        self,
        database: str,
        name: str,
        *,
        key: str | Sequence[str] | None = None,
        schema: Mapping[str, Any] | None = None,
        before_images: bool | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> TableVersion:
        """A changed schema becomes the next version, if it is compatible or forced."""
        answer = await self._put(
            _table_path(database, name) + query(force=force, dry_run=dry_run),
            key=[key] if isinstance(key, str) else key,
            schema=schema,
            before_images=before_images,
        )
        return answer.decode(TableVersion)

    async def delete_database(self, name: str) -> None:
        await self._send(Request("DELETE", _path(name), headers=write_headers()))

    async def delete_table(self, database: str, name: str) -> None:
        await self._send(Request("DELETE", _table_path(database, name), headers=write_headers()))

    async def _put(self, target: str, **settings: object) -> Answer:
        given = {name: value for name, value in settings.items() if value is not None}
        return await self._send(Request("PUT", target, encode(given), write_headers()))


def _path(database: str) -> str:
    return f"/_schemas/{require_name(database, 'database')}"


def _table_path(database: str, table: str) -> str:
    return f"{_path(database)}/{require_name(table, 'table')}"
