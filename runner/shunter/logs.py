"""Logs that read well on a terminal and are JSON elsewhere. Both carry the job and request ids."""

import json
import logging
import sys
import traceback
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from uuid import UUID

current_request_id: ContextVar[str | None] = ContextVar("shunter_request_id", default=None)
current_job: ContextVar[tuple[UUID, str] | None] = ContextVar("shunter_job", default=None)  # its id and train

# Every logger that Shunter writes to. A logger's filters and its being disabled do not pass to its children.
_PARTS = ("admission", "api", "codec", "dashboard", "runner", "schedules", "store", "maintenance", "worker")
LOGGERS = ("shunter", *(f"shunter.{part}" for part in _PARTS))

_LONGEST_TEXT = 16_384  # of a message, and of a traceback
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_CONTROLS = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}


class _NeverDisabled:
    """`dictConfig` and `fileConfig` by default disable every logger that exists, which would hide failed jobs."""

    disabled = property(lambda _: False, lambda _, __: None)


def protect_loggers() -> None:
    """Keep Shunter's loggers enabled and their records short, whichever handlers a host program installs."""
    for logger in map(logging.getLogger, LOGGERS):
        if not isinstance(logger, _NeverDisabled):
            logger.__class__ = type(type(logger).__name__, (_NeverDisabled, type(logger)), {})
        logger.addFilter(_shorten_record)


def _shorten_record(record: logging.LogRecord) -> bool:
    with suppress(Exception):  # a message that cannot be formatted is the handler's to report
        if len(message := record.getMessage()) > _LONGEST_TEXT:
            record.msg, record.args = _shortened(message), None
    if record.exc_info and (error := record.exc_info[1]) is not None:
        with suppress(Exception):
            if len(text := "".join(traceback.format_exception(error))) > _LONGEST_TEXT:
                # Formatters print `exc_text` when there is no `exc_info`, from which they would make the whole text.
                record.exc_info, record.exc_text = None, _shortened(text.rstrip())
    return True


def _shortened(text: str) -> str:
    """Its beginning and its end, which together with the note between them are within the limit."""
    if len(text) <= _LONGEST_TEXT:
        return text
    kept = _LONGEST_TEXT // 2 - 32
    return f"{text[:kept]} [{len(text) - 2 * kept} characters left out] {text[-kept:]}"


def _fields(record: logging.LogRecord) -> dict[str, object]:
    fields: dict[str, object] = {}
    if job := current_job.get():
        fields["job_id"], fields["train"] = job
    if request_id := current_request_id.get():
        fields["request_id"] = request_id
    for name, value in vars(record).items():
        if name not in _STANDARD_FIELDS:
            fields[name] = _shortened(text) if len(text := str(value)) > _LONGEST_TEXT else value
    return fields


def _traceback(formatter: logging.Formatter, record: logging.LogRecord) -> str | None:
    return formatter.formatException(record.exc_info) if record.exc_info else record.exc_text


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields(record),
        }
        if text := _traceback(self, record):
            entry["exception"] = text
        return json.dumps(entry, default=str)


class TerminalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f"  {name}={value}" for name, value in _fields(record).items())
        lines = [f"{self.formatTime(record, '%H:%M:%S')} {record.levelname:<7} {record.getMessage()}{fields}"]
        if text := _traceback(self, record):
            lines += ["    " + line for line in text.split("\n")]
        # Control characters are escaped, so that a caller's text cannot forge a line or send commands to the terminal.
        return "\n".join(line.translate(_CONTROLS) for line in lines)


def configure_logging(level: int | str = logging.INFO) -> None:
    """What the `shunter` command does. A host program may call it, or keep its own logging."""
    handler = logging.StreamHandler()
    handler.setFormatter(TerminalFormatter() if sys.stderr.isatty() else JsonFormatter())
    handler.addFilter(_shorten_record)  # for what trains and libraries log
    protect_loggers()
    logging.basicConfig(level=level, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for chatty in ("alembic", "httpx", "uvicorn.error"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
