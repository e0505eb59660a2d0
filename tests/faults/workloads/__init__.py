"""The clients. Each records what it asked and what it was told, and judges nothing."""
