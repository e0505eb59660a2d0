"""Results as text, and in docs/."""
