"""Whether a program printed what a page shows."""

import re

_VARYING = {
    "pid": r"(?<=pid )\d+",
    "uuid": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "backup": r"\d{8}T\d+Z-[0-9a-f]{4}",
    "time": r"\d{4}-\d\d-\d\d[T ][\d:.]+(Z| UTC)?|\w{3}, \d\d \w{3} \d{4} [\d:]+ GMT",
    "duration": r"\b\d[\d.]* (ms|s|min)\b",
    "generation": r"(?<=\()\d+(?=,\d+\))",
    "id": r"\b[0-9a-f]{16,}\b",
}


def matches(shown, printed):
    """Ids, times, generations and spacing may differ, and `...` stands for any text."""
    pattern = ".*".join(re.escape(_steady(part)) for part in shown.split("..."))
    return re.fullmatch(pattern, _steady(printed)) is not None


def is_refusal(shown):
    return re.search(r'^Error: |and rejected [1-9]|"status": ?4\d\d, ?"code"', shown) is not None


def _steady(text):
    for name, pattern in _VARYING.items():
        text = re.sub(pattern, f"<{name}>", text)
    return "".join(text.split())
