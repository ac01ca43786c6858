"""Logs of the long-running commands: plain lines on a terminal, and JSON lines elsewhere."""

import json
import logging
import sys
from datetime import UTC, datetime

from hushfed.cli.output import plain
from hushfed.cli.streams import do_without_stdout


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment, message = (
            datetime.fromtimestamp(record.created, UTC),
            super().format(record).strip(),
        )
        if sys.stderr.isatty():
            return plain(f"{moment.astimezone():%H:%M:%S} {message}")
        fields = {key: getattr(record, key) for key in ("site", "run") if hasattr(record, key)}
        level, time = record.levelname.lower(), moment.isoformat(timespec="milliseconds")
        return json.dumps({"time": time, "level": level, "message": message} | fields)


def start_logging() -> logging.Logger:
    do_without_stdout()
    handler, logger = logging.StreamHandler(), logging.getLogger("hushfed")
    handler.setFormatter(_Lines())
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
    return logger
