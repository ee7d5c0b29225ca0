"""Sets up the logs on stderr: JSON lines, or readable ones on a terminal.

Libraries' logs, Python's warnings and uncaught exceptions are routed into the same logs.
"""

import contextlib
import json
import logging
import os
import re
import sys
import threading
import traceback
import warnings
from datetime import UTC, datetime
from types import TracebackType
from typing import Any, TextIO

import orjson
import structlog
from structlog.typing import EventDict

_COLOURS = {"debug": "2", "info": "32", "warning": "33", "error": "1;31", "critical": "1;31"}
# Below the level of a warning, these libraries quote command lines, URLs and bodies, which can hold credentials.
_INDISCREET = frozenset({"git", "urllib3", "kubernetes", "requests_oauthlib", "oauthlib"})
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")
# Control characters, line separators, the marks that reorder text, and surrogates, which cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def configure(level: str, format: str | None) -> None:
    """`format` is `json` or `console`. None picks `console` if stderr is a terminal."""
    threshold = logging.getLevelNamesMapping()[level.upper()]
    console = format == "console" or (format is None and sys.stderr.isatty())
    stderr = _Stderr()
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            _add_traceback,
            _ConsoleLine(wants_colour(sys.stderr)) if console else _json_line,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=lambda *_: stderr,
        cache_logger_on_first_use=True,
    )
    library_threshold = threshold if level == "debug" else max(threshold, logging.WARNING)
    logging.basicConfig(handlers=[_LibraryHandler(library_threshold)], level=library_threshold, force=True)
    warnings.showwarning = _show_warning
    sys.excepthook = _log_crash
    sys.unraisablehook = _log_unraisable
    threading.excepthook = _log_thread_crash


def printable(text: str) -> str:
    """Makes text from Git or the cluster one line, in which whatever a terminal would obey is spelt as an escape."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


class _Stderr:
    """Looks up sys.stderr for each line, since a progress bar replaces it to keep lines above itself."""

    _lock = threading.RLock()

    def write(self, line: str) -> None:
        # A log reader that went away must not fail the work that is being logged.
        with self._lock, contextlib.suppress(OSError, ValueError):
            sys.stderr.write(line + "\n")
            sys.stderr.flush()

    debug = info = warning = error = critical = exception = msg = write


def _add_traceback(_logger: Any, _method: str, event: EventDict) -> EventDict:
    """Formats `exc_info` in the standard library's way, which shows no local variables."""
    error = event.pop("exc_info", None)
    if error and isinstance(error, tuple):
        error = error[1]
    elif error and not isinstance(error, BaseException):
        error = sys.exception()
    if isinstance(error, BaseException):
        event["exception"] = _URL_CREDENTIALS.sub("***@", "".join(traceback.format_exception(error)).rstrip())
    return event


def _json_line(_logger: Any, _method: str, event: EventDict) -> str:
    line = {"timestamp": datetime.now(UTC).isoformat(timespec="milliseconds"), "level": "", "event": "", **event}
    with contextlib.suppress(TypeError):
        encoded = orjson.dumps(line, default=str, option=orjson.OPT_PASSTHROUGH_DATACLASS)
        if encoded.isascii():
            return encoded.decode()
        # Escaped, the line is valid in any locale and holds no control character.
        return json.dumps(orjson.loads(encoded), separators=(",", ":"))
    # orjson refuses huge integers, lone surrogates, keys that are not strings and cycles.
    return json.dumps({name: str(value) for name, value in line.items()}, separators=(",", ":"))


class _ConsoleLine:
    def __init__(self, colour: bool) -> None:
        self._colour = colour

    def __call__(self, _logger: Any, _method: str, event: EventDict) -> str:
        level, message, trace = event.pop("level"), str(event.pop("event", "")), event.pop("exception", "")
        head = [self._paint(f"{datetime.now():%H:%M:%S}", "2"), self._paint(f"{level:<7}", _COLOURS.get(level, "0"))]
        fields = [self._paint(f"{printable(name)}=", "36") + _quoted(str(value)) for name, value in event.items()]
        lines = [" ".join([*head, printable(message), *fields])]
        return "\n".join(lines + [printable(line) for line in trace.splitlines()])

    def _paint(self, text: str, code: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self._colour else text


def _quoted(text: str) -> str:
    return printable(json.dumps(text, ensure_ascii=False) if not text or " " in text else text)


class _LibraryHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING and record.name.partition(".")[0] in _INDISCREET:
            return
        try:
            message = record.getMessage()
        except Exception:
            message = str(record.msg)
        level = min(max(record.levelno // 10 * 10, logging.DEBUG), logging.CRITICAL)
        message = _URL_CREDENTIALS.sub("***@", message)
        structlog.get_logger().log(level, message, logger=record.name, exc_info=record.exc_info)


def _show_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: TextIO | None = None,
    line: str | None = None,
) -> None:
    structlog.get_logger().warning(str(message), category=category.__name__, where=f"{filename}:{lineno}")


def _log_crash(_kind: type[BaseException], error: BaseException, _trace: TracebackType | None) -> None:
    structlog.get_logger().error("uncaught exception", exc_info=error)


def _log_thread_crash(crash: threading.ExceptHookArgs) -> None:
    if crash.exc_type is not SystemExit:
        thread = crash.thread.name if crash.thread else ""
        structlog.get_logger().error("uncaught exception", thread=thread, exc_info=crash.exc_value)


def _log_unraisable(crash: "sys.UnraisableHookArgs") -> None:
    structlog.get_logger().error("exception during clean-up", exc_info=crash.exc_value)
