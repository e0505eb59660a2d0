"""The lines in which an undo reports, one JSON object each."""

from typing import Annotated, Literal

from msgspec import UNSET, Struct, UnsetType, field

from espresso.router.http.shapes import Count, Extensible, Key, Name, Time, doc
from espresso.undo.plan import Obstacle

Reason = Obstacle | Literal["changed", "would_expire", "transaction", "refused"]


class SpanLine(Struct, tag="span"):
    """Comes first. To ask for the same span again, give both of its times."""

    start: Time = field(name="from")
    to: Time


class ProgressLine(Struct, tag="progress"):
    done: Count
    total: Annotated[Count | None, doc("Null while the span is being read.")]


class DocumentLine(Struct, tag="document"):
    table: Name
    key: Key
    time: Annotated[Time, doc("When it was created, or else of its last change in the span.")]
    change: Annotated[Literal["created", "updated", "deleted"], doc("What the span did to it.")]
    reason: Annotated[Reason, doc("Only if it is left alone.")] | UnsetType = UNSET
    detail: Annotated[str, doc("The reason, for people.")] | UnsetType = UNSET


class SummaryLine(Struct, tag="summary"):
    """Comes last, unless the undo was stopped."""

    undone: Annotated[Count, doc("Deleted or written back; without `apply`, that would be.")] = 0
    deleted: Annotated[Count, doc("Those of `undone` that the span had created.")] = 0
    unchanged: Annotated[Count, doc("Those that are as they were before the span.")] = 0
    left_alone: Count = 0
    dropped_tables: Annotated[list[Name], doc("An undo cannot bring these back.")] = []
    restore_commands: Annotated[dict[str, str], doc("For each of those, what does.")] = {}


class StoppedLine(Extensible, tag="error"):
    code: str
    detail: str


UndoLine = SpanLine | ProgressLine | DocumentLine | SummaryLine | StoppedLine
