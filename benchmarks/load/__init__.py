"""Load generators and consumers. Each treats every system alike."""
