"""Reading and changing records in the coordinator."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from espresso.cluster.metadata import records
from espresso.coordination.interface import (
    Coordinator,
    CoordinatorUnavailable,
    Create,
    Set,
    Step,
    StepFailed,
)
from espresso.model.errors import OutcomeUnknown

Record = TypeVar("Record")

SEND_AGAIN = "it is safe to send it again"


async def read(coordinator: Coordinator, path: str, kind: type[Record]) -> Record | None:
    stored = await coordinator.get(path)
    return records.unpack(stored.data, kind) if stored else None


async def commit_for_user(
    coordinator: Coordinator, steps: Sequence[Step], advice: str = SEND_AGAIN
) -> None:
    """A commit that got no answer may be applied, so it must not reach its user as a 503."""
    try:
        await coordinator.commit(steps)
    except CoordinatorUnavailable as error:
        raise OutcomeUnknown(f"{error.detail} The change may have been made; {advice}.") from error


async def edit(
    coordinator: Coordinator,
    path: str,
    kind: type[Record],
    change: Callable[[Record | None], Record],
    checks: Sequence[Step] = (),
    *,
    for_user: bool = False,
) -> Record:
    """Calls `change` again if another writer came first. A failed check raises `StepFailed`."""
    commit = partial(commit_for_user, coordinator) if for_user else coordinator.commit
    while True:
        stored = await coordinator.get(path)
        before = records.unpack(stored.data, kind) if stored else None
        after = change(before)
        if after == before:
            return after
        data = records.pack(after)
        step = Set(path, data, stored.version) if stored else Create(path, data)
        try:
            await commit([*checks, step])
        except StepFailed as failure:
            if failure.step != step:
                raise
        else:
            return after
