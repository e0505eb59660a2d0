"""Where a database's replicas should be. No I/O.

In order of importance: a partition's replicas are in different zones; nodes hold equal shares of
replicas and of masters; and as little as possible differs from the placement before.
"""

from collections import Counter, deque
from collections.abc import Iterable, Mapping

from espresso.cluster.records import Placement


def place(
    before: Placement, replicas: int, zones: Mapping[str, str], others: Iterable[Placement] = ()
) -> Placement:
    """`zones` has the nodes to use. `others`, the other databases' placements, break ties."""
    layout = _Layout(before, zones, others)
    layout.resize(min(replicas, len(zones)))
    layout.spread_zones()
    layout.even_out_replicas()
    layout.even_out_masters()
    return tuple(map(tuple, layout.partitions))


class _Layout:
    def __init__(
        self, before: Placement, zones: Mapping[str, str], others: Iterable[Placement]
    ) -> None:
        # A node without a zone is a zone of its own.
        self._zones = {node: zones[node] or f"node {node}" for node in sorted(zones)}
        self.partitions = [[node for node in nodes if node in zones] for nodes in before]
        self._load = Counter(node for nodes in self.partitions for node in nodes)
        self._masters = Counter(nodes[0] for nodes in self.partitions if nodes)
        self._pairs = Counter((nodes[0], node) for nodes in self.partitions for node in nodes[1:])
        self._elsewhere = Counter(node for other in others for nodes in other for node in nodes)

    def resize(self, replicas: int) -> None:
        for nodes in self.partitions:
            while len(nodes) > replicas:
                self._remove(nodes, max(nodes[1:], key=lambda node: self._cost(node, nodes)))
            while len(nodes) < replicas:
                self._add(nodes, self._cheapest(nodes))

    def spread_zones(self) -> None:
        for nodes in self.partitions:
            for node in nodes[::-1]:
                rest = [other for other in nodes if other != node]
                better = self._cheapest(rest)
                if self._crowding(better, rest) < self._crowding(node, rest):
                    self._remove(nodes, node)
                    self._add(nodes, better)

    def even_out_replicas(self) -> None:
        while any([self._shift_replica(nodes) for nodes in self.partitions]):  # noqa: C419
            pass

    def even_out_masters(self) -> None:
        self._masters = Counter(nodes[0] for nodes in self.partitions)
        while any(self._shift_master(node) for node, _ in self._masters.most_common()):
            pass

    def _shift_replica(self, nodes: list[str]) -> bool:
        """Moves one replica from a node that is above the mean to one that has two fewer."""
        for node in sorted(nodes, key=self._load.__getitem__, reverse=True):
            rest = [other for other in nodes if other != node]
            lighter = self._cheapest(rest)
            if self._load[lighter] + 2 <= self._load[node]:
                nodes[nodes.index(node)] = lighter
                self._load[node] -= 1
                self._load[lighter] += 1
                return True
        return False

    def _shift_master(self, source: str) -> bool:
        """Passes one mastership along the shortest chain of slaves to a node with two fewer."""
        chains: dict[str, list[tuple[list[str], str]]] = {source: []}
        queue = deque([source])
        while queue:
            master = queue.popleft()
            for nodes in self.partitions:
                for slave in nodes[1:] if nodes[0] == master else ():
                    if slave in chains:
                        continue
                    chains[slave] = [*chains[master], (nodes, slave)]
                    queue.append(slave)
                    if self._masters[slave] + 2 <= self._masters[source]:
                        for passed, successor in chains[slave]:
                            passed.sort(key=successor.__ne__)
                        self._masters[source] -= 1
                        self._masters[slave] += 1
                        return True
        return False

    def _cheapest(self, nodes: list[str]) -> str:
        free = (node for node in self._zones if node not in nodes)
        return min(free, key=lambda node: self._cost(node, nodes))

    def _cost(self, node: str, nodes: list[str]) -> tuple[int, ...]:
        if not nodes:
            return self._masters[node], self._load[node], self._elsewhere[node]
        # Varying who backs whom spreads a dead node's masterships over all the others.
        backing = self._pairs[nodes[0], node]
        return self._crowding(node, nodes), self._load[node], backing, self._elsewhere[node]

    def _crowding(self, node: str, nodes: list[str]) -> int:
        return sum(self._zones[other] == self._zones[node] for other in nodes if other != node)

    def _add(self, nodes: list[str], node: str) -> None:
        if nodes:
            self._pairs[nodes[0], node] += 1
        else:
            self._masters[node] += 1
        self._load[node] += 1
        nodes.append(node)

    def _remove(self, nodes: list[str], node: str) -> None:
        nodes.remove(node)
        self._load[node] -= 1
