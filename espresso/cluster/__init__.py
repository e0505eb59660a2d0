"""What the nodes agree on through the coordinator, and how a request finds its partition."""
