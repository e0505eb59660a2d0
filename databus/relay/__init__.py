"""The relay role: serves change streams from a fixed buffer, and from the logs behind it."""

from databus.relay.routes import Relay

__all__ = ["Relay"]
