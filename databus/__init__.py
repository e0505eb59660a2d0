"""The change stream: the relay that serves it and the consumer that reads it."""
