"""The small, consistent store that holds what the nodes of a cluster must agree on."""
