"""Conditional requests, as RFC 9110 section 13 orders them."""

import re

from msgspec import Struct

from espresso.model.errors import BadRequest, PreconditionFailed
from espresso.model.versions import etag_of, time_of

ANY = "*"
_TAG = r'(?:W/)?"[^\x00-\x20"\x7f]*"'
_TAG_LIST = re.compile(rf"[ \t,]*{_TAG}(?:[ \t]*,[ \t,]*{_TAG})*[ \t,]*")


def parse_tags(text: str, name: str) -> tuple[str, ...]:
    if text.strip() == ANY:
        return (ANY,)
    if not _TAG_LIST.fullmatch(text):
        raise BadRequest(
            f"{name} must be * or entity tags with their double quotes, exactly as the ETag "
            f"header gave them, not {text!r:.80}."
        )
    # A header's bytes may be no UTF-8. Such a tag matches nothing, but must cross between nodes.
    return tuple(re.findall(_TAG, text.encode(errors="replace").decode()))


class Conditions(Struct, array_like=True, frozen=True):
    """Each method takes the current document's version, or None if there is no document."""

    if_match: tuple[str, ...] | None = None
    if_none_match: tuple[str, ...] | None = None
    if_unmodified_since: int | None = None
    if_modified_since: int | None = None
    """Dates are whole seconds since 1970, as HTTP has them."""

    def require_for_write(self, version: bytes | None) -> None:
        self.require_unchanged(version)
        if version is not None and self._is_known(version):
            raise PreconditionFailed(
                "If-None-Match failed: the document exists. Read it, or write under another key."
            )

    def require_unchanged(self, version: bytes | None) -> None:
        if self.if_match is not None:
            if version is None:
                raise PreconditionFailed(
                    "If-Match failed: there is no such document. Leave If-Match out to create it."
                )
            # A strong comparison: a weak tag matches nothing.
            if ANY not in self.if_match and etag_of(version) not in self.if_match:
                raise PreconditionFailed(
                    f"If-Match failed: the document's ETag is now {etag_of(version)}. "
                    "Read it again and retry."
                )
        elif (
            self.if_unmodified_since is not None
            and version is not None
            and modified_second(version) > self.if_unmodified_since
        ):
            raise PreconditionFailed(
                "If-Unmodified-Since failed: the document has changed since then. "
                "Read it again and retry."
            )

    def is_not_modified(self, version: bytes) -> bool:
        if self.if_none_match is None and self.if_modified_since is not None:
            return modified_second(version) <= self.if_modified_since
        return self._is_known(version)

    def _is_known(self, version: bytes) -> bool:
        etag = etag_of(version)
        return any(tag in (ANY, etag, f"W/{etag}") for tag in self.if_none_match or ())


def modified_second(version: bytes) -> int:
    return time_of(version) // 1_000_000
