"""The HTTP API. It parses, forwards and renders, and holds no state."""

from espresso.router.app import make_app

__all__ = ["make_app"]
