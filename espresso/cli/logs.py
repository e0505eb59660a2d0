"""A server's log: lines for a person, or JSON for a collector."""

import logging
from datetime import UTC, datetime

from msgspec import json

from espresso.cli.terminal import printable


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # Users' text must not forge a line, or drive the terminal.
        record.message = printable(record.message)
        return super().formatMessage(record)

    def format(self, record: logging.LogRecord) -> str:
        """An exception may quote users too, so the lines of its traceback are set off."""
        return "\n  | ".join(map(printable, super().format(record).split("\n")))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _encodable(record.getMessage()),
        }
        if record.exc_info:
            line["exception"] = _encodable(self.formatException(record.exc_info))
        return json.encode(line).decode()


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def start_logging(format: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        _Json() if format == "json" else _Text("%(asctime)s %(levelname)s %(message)s")
    )
    # Libraries stay at warnings: their debug lines can hold headers, and so secrets.
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    for package in ("espresso", "databus", "snapshot", "replicator"):
        logging.getLogger(package).setLevel(level.upper())
