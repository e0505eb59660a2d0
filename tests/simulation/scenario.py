"""What sets one seed's cluster apart from another's."""

from dataclasses import dataclass

_RETAINED_ENTRIES = (None, 0, 3, None, None, None, 20)
"""Seeds take these in turn."""


@dataclass(frozen=True)
class Scenario:
    nodes: int
    zones: int
    partitions: int
    replicas: int
    min_in_sync: int | None
    clients: int
    has_lulls: bool
    network_seconds: float
    disk_seconds: float
    coordinator_seconds: float
    session_seconds: float
    replace_after: float
    mishaps: float
    """The share of messages that are lost; as many again are late, and as many repeated."""
    coordinator_mishaps: float
    fetched_entries: int
    retained_entries: int | None
    """None if logs are never trimmed."""

    @staticmethod
    def draw(random, seed):
        choose = random.choice
        replicas = choose([1, 2, 2, 2, 3, 3, 3, 3])
        return Scenario(
            nodes=max(2, replicas + choose([0, 1, 1, 2])),
            zones=choose([0, 0, 2, 3]),
            partitions=choose([1, 1, 1, 1, 2, 3]),
            replicas=replicas,
            min_in_sync=choose([None, None, 1, min(2, replicas), replicas]),
            clients=choose([3, 4, 5]),
            has_lulls=choose([False, False, True]),
            network_seconds=choose([0.0003, 0.002, 0.01]),
            disk_seconds=choose([0.001, 0.004, 0.02]),
            coordinator_seconds=choose([0.002, 0.01, 0.05]),
            # The embedded coordinator notices a death at once, and ZooKeeper after its timeout.
            session_seconds=choose([0.05, 0.5, 4.0]),
            replace_after=choose([0.5, 600.0]),
            mishaps=choose([0, 0, 0.003, 0.02]),
            coordinator_mishaps=choose([0, 0.05, 0.2]),
            fetched_entries=choose([2, 20, 500]),
            retained_entries=_RETAINED_ENTRIES[seed % len(_RETAINED_ENTRIES)],
        )
