"""The values that every other package speaks in. No I/O, but for reading certificates."""
