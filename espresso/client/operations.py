"""The steps of a transaction or a bulk request."""

from msgspec import Struct

from espresso.client.encoding import DocumentLike, KeyLike, key_parts


class _Addressed(Struct, tag_field="op", tag=str.lower, omit_defaults=True):
    table: str
    key: KeyLike

    def __post_init__(self) -> None:
        self.key = key_parts(self.key)


class Put(_Addressed):
    """Creates or replaces a document."""

    document: DocumentLike
    if_match: str | None = None
    if_none_match: str | None = None


class Patch(_Addressed):
    """Updates the given fields."""

    document: DocumentLike
    if_match: str | None = None


class Increment(_Addressed):
    """Adds to the given fields."""

    document: DocumentLike
    if_match: str | None = None


class Delete(_Addressed):
    if_match: str | None = None


class Check(_Addressed):
    """Changes nothing. Fails unless its condition holds or, given none, the document exists."""

    if_match: str | None = None
    if_none_match: str | None = None


Operation = Put | Patch | Increment | Delete | Check
