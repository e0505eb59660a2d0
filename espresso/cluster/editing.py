"""Reading and changing one record in the coordinator."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from espresso.cluster import records
from espresso.coordination import Coordinator, Create, Set, Step, StepFailed

Record = TypeVar("Record")


async def read(coordinator: Coordinator, path: str, kind: type[Record]) -> Record | None:
    stored = await coordinator.get(path)
    return records.unpack(stored.data, kind) if stored else None


async def edit(
    coordinator: Coordinator,
    path: str,
    kind: type[Record],
    change: Callable[[Record | None], Record],
    checks: Sequence[Step] = (),
) -> Record:
    """Calls `change` again if another writer came first. A failed check raises `StepFailed`."""
    while True:
        stored = await coordinator.get(path)
        before = records.unpack(stored.data, kind) if stored else None
        after = change(before)
        if after == before:
            return after
        data = records.pack(after)
        step = Set(path, data, stored.version) if stored else Create(path, data)
        try:
            await coordinator.commit([*checks, step])
        except StepFailed as failure:
            if failure.step != step:
                raise
        else:
            return after
