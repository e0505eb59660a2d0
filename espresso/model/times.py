"""Times: microseconds since 1970 inside, and ISO 8601 as users give and see them."""

import re
from datetime import UTC, datetime, timedelta

from espresso.model.errors import BadRequest

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[Tt ]|$)")
_LOST_PLUS = re.compile(r"(?<=:[0-9]{2})([.,][0-9]+)? (?=[0-9]{2}(?::?[0-9]{2})?$)")
_SKEW = 5_000_000
"""A caller's clock may be so far ahead, and its present still counts as ours."""


def moment(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time)


def microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def looks_like_time(text: str) -> bool:
    """No cursor does."""
    return bool(_DATE.match(text))


def past_time(text: str, name: str, now: int) -> int:
    """Parses ISO 8601 with an offset, whose plus sign a URL may have turned into a space."""
    try:
        time = microseconds(datetime.fromisoformat(_LOST_PLUS.sub(r"\1+", text).upper()))
    except (ValueError, TypeError):
        raise BadRequest(
            f"'{name}' must be a time with an offset, such as {time_text(now)}, not {text!r:.80}."
        ) from None
    if time > now + _SKEW:
        raise BadRequest(
            f"'{name}' lies in the future: the server's time is {time_text(now)}. "
            "Check the offset, and your clock."
        )
    return max(time, 0)


def time_text(time: int) -> str:
    return f"{moment(time):%Y-%m-%dT%H:%M:%S.%fZ}"
