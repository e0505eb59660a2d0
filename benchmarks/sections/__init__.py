"""Independent sections. Each module has `NEEDS`, its outside programs, and `run`, yielding rows."""

from benchmarks.sections import cluster, failover, million, one_node, slow_sync, ten_times

SECTIONS = {
    "one-node": one_node,
    "million": million,
    "failover": failover,
    "cluster": cluster,
    "ten-times": ten_times,
    "slow-sync": slow_sync,
}
