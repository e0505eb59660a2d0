"""Espresso and its peers, each started on its defaults."""
