"""The benchmark harness. docs/benchmarks.md gives its method and its results."""


class BenchmarkError(Exception):
    """A section cannot give honest figures."""
