"""Reads the command line by hand before click has parsed it, or when click cannot, and starts the logs."""

import os
import sys
from collections.abc import Sequence


def command_first(arguments: Sequence[str]) -> list[str]:
    """Moves leading flags behind the command's name. Every such flag takes a value, except help and version."""
    position = 0
    while position < len(arguments) and arguments[position].startswith("-"):
        flag = arguments[position]
        if flag in ("-h", "--help", "--version"):
            return [flag]
        has_value = "=" in flag if flag.startswith("--") else len(flag) > 2
        position += 1 if has_value else 2
    if position >= len(arguments):
        return list(arguments)
    return [arguments[position], *arguments[:position], *arguments[position + 1 :]]


def log_format(arguments: Sequence[str]) -> str:
    chosen = os.environ.get("GITOPSD_LOG_FORMAT", "")
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        flag, equals, value = argument.partition("=")
        if flag == "--log-format":
            chosen = value if equals else following
    if chosen.lower() in ("json", "console"):
        return chosen.lower()
    return "console" if sys.stderr.isatty() else "json"


def start_logs(level: str, format: str | None) -> None:
    # structlog loads rich if it can, for tracebacks that we never ask for. That would slow every command.
    hide_rich = "rich" not in sys.modules
    if hide_rich:
        sys.modules["rich"] = None  # type: ignore[assignment]
    try:
        from gitopsd.report import logs
    finally:
        if hide_rich:
            del sys.modules["rich"]
    logs.configure(level, format)
