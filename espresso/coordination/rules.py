"""Rules that every coordinator applies alike, so that what works on one works on the other."""

from collections.abc import Sequence

from espresso.coordination.interface import MOST_COMMIT_BYTES, Create, Set, Step, StepFailed
from espresso.model.errors import TooLarge

CALL_SECONDS = 3.0


def split_path(path: str) -> tuple[str, str]:
    """The folder and the name. A folder may hold slashes, but is never part of another."""
    folder, _, name = path.rpartition("/")
    if not folder or not name or "\0" in path:  # SQLite's JSON would cut the path at a NUL.
        raise ValueError(f"{path!r} is not the path of a record. Write it as folder/name.")
    return folder, name


def require_folder(folder: str) -> None:
    if not folder:
        raise ValueError("The folder's name is empty. Give the part of a path before the name.")


def require_commit(steps: Sequence[Step]) -> None:
    size = 0
    for step in steps:
        split_path(step.path)
        size += len(step.path.encode())
        if isinstance(step, Create | Set):
            size += len(step.data)
        # No record has such a version, but ZooKeeper would take -1 to mean any.
        if not isinstance(step, Create) and not 0 <= (step.version or 0) < 2**31:
            raise StepFailed(step)
    require_size(size, MOST_COMMIT_BYTES)


def require_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(
            f"A change of {size:,} bytes is more than the {limit:,} that the coordinator takes "
            "at once. Make it smaller, or split it."
        )
