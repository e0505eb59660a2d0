"""The small, consistent store that holds what the nodes of a cluster must agree on.

Only the interface is exported, so that kazoo is imported only where ZooKeeper is used.
"""

from espresso.coordination.interface import (
    MOST_COMMIT_BYTES,
    Check,
    Coordinator,
    CoordinatorUnavailable,
    Create,
    Delete,
    Set,
    Step,
    StepFailed,
    Stored,
)

__all__ = [
    "MOST_COMMIT_BYTES",
    "Check",
    "Coordinator",
    "CoordinatorUnavailable",
    "Create",
    "Delete",
    "Set",
    "Step",
    "StepFailed",
    "Stored",
]
