"""A cursor: each partition's place in its history, and the filters that it was read under.

It names nothing about a node, so it works on any of them.
"""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct

from espresso.model import tokens
from espresso.model.errors import InvalidCursor
from espresso.model.partitions import Position

_FORMAT = 1

Places = dict[int, Position | None]
"""None stands before the partition's opening snapshot."""


class Cursor(Struct, array_like=True, frozen=True):
    database: str
    places: dict[Annotated[int, Meta(ge=0)], Position | None]
    tables: frozenset[str] | None

    def encode(self) -> str:
        return tokens.seal(_FORMAT, (self.database, self.places, _sorted(self.tables)))

    @staticmethod
    def decode(text: str) -> "Cursor":
        try:
            return tokens.unseal(text, _FORMAT, Cursor)
        except tokens.DamagedToken as error:
            raise InvalidCursor(
                f"The cursor {error}. 'since' takes start, now, or a checkpoint's cursor unchanged."
            ) from None

    def require_covers(
        self, partitions: Mapping[int, object], tables: frozenset[str] | None
    ) -> None:
        """What a filter left out lies behind the cursor unseen; to show it now would be a gap."""
        if self.tables is not None and not (tables is not None and tables <= self.tables):
            raise _too_wide("tables", sorted(self.tables))
        if not partitions.keys() <= self.places.keys():
            raise _too_wide("partitions", [str(number) for number in sorted(self.places)])


def _sorted(tables: frozenset[str] | None) -> list[str] | None:
    return None if tables is None else sorted(tables)


def _too_wide(name: str, values: list[str]) -> InvalidCursor:
    return InvalidCursor(
        f"The cursor was made with {name}={','.join(values):.200}, and cannot be used for more. "
        "Give that filter again, or start over with since=start."
    )
