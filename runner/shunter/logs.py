"""Logs that read well on a terminal and are JSON elsewhere. Both carry the job and request ids."""

import json
import logging
import sys
from contextvars import ContextVar
from datetime import UTC, datetime
from uuid import UUID

current_request_id: ContextVar[str | None] = ContextVar("shunter_request_id", default=None)
current_job: ContextVar[tuple[UUID, str] | None] = ContextVar("shunter_job", default=None)  # its id and train

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_CONTROLS = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}


def _fields(record: logging.LogRecord) -> dict[str, object]:
    fields: dict[str, object] = {}
    if job := current_job.get():
        fields["job_id"], fields["train"] = job
    if request_id := current_request_id.get():
        fields["request_id"] = request_id
    return fields | {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


class TerminalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f"  {name}={value}" for name, value in _fields(record).items())
        lines = [f"{self.formatTime(record, '%H:%M:%S')} {record.levelname:<7} {record.getMessage()}{fields}"]
        if record.exc_info:
            lines += ["    " + line for line in self.formatException(record.exc_info).split("\n")]
        # A caller's text can neither forge a line nor drive the terminal.
        return "\n".join(line.translate(_CONTROLS) for line in lines)


def configure_logging(level: int | str = logging.INFO) -> None:
    """What the `shunter` command does. A host program may call it, or keep its own logging."""
    handler = logging.StreamHandler()
    handler.setFormatter(TerminalFormatter() if sys.stderr.isatty() else JsonFormatter())
    logging.basicConfig(level=level, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for chatty in ("alembic", "httpx", "uvicorn.error"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
