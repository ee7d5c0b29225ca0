"""The entry point: turns every way that a command can end into one line and an exit status."""

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

from gitopsd.cli import early
from gitopsd.cli.signals import Interrupted, ignore_interrupts, raise_on_interrupt
from gitopsd.core.errors import ConfigError, GitopsdError, NotFoundError

_EXIT_GRACE_SECONDS = 3
_CLOSED_PIPE = 141


def main() -> NoReturn:
    # Parsed manifests are many small containers without cycles, which the collector would keep going over.
    gc.set_threshold(20_000, 20, 50)
    arguments = early.command_first(sys.argv[1:])
    try:
        raise_on_interrupt()
        status = _run(arguments)
        ignore_interrupts()
    except Interrupted as interruption:
        if arguments[:1] == ["run"]:
            status = 0
        else:
            status = 128 + interruption.signal
            _say(arguments, f"interrupted by {interruption.signal.name}", "Interrupted")
    _leave(status)


def _run(arguments: list[str]) -> int:
    import click

    from gitopsd.cli.group import gitopsd

    # For `plan` and `diff`, 1 means that there are changes.
    failure = 2 if arguments[:1] in (["plan"], ["diff"]) else 1
    try:
        # click's own main() is avoided, because it prints plain text to stderr for Ctrl-C and for usage errors.
        with gitopsd.make_context("gitopsd", list(arguments) or ["--help"]) as context:
            status: int = gitopsd.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as done:
        return done.exit_code if arguments else 2
    except click.ClickException as error:
        command = error.ctx.command_path if isinstance(error, click.UsageError) and error.ctx else "gitopsd"
        _say(arguments, f"{error.format_message()} (see `{command} --help`)", "BadUsage")
        return 2
    except GitopsdError as error:
        _say(arguments, error.message, error.reason)
        return 2 if isinstance(error, ConfigError | NotFoundError) else failure
    except BrokenPipeError:
        _say(arguments, "stdout was closed before all of the result was written", "ClosedPipe")
        return _CLOSED_PIPE
    except OSError as error:
        _say(arguments, str(error), "SystemError")
        return failure
    except Exception as error:
        _start_logs(arguments)
        sys.excepthook(type(error), error, error.__traceback__)
        return failure
    return status


def _start_logs(arguments: Sequence[str]) -> None:
    early.start_logs("error", early.log_format(arguments))


def _say(arguments: Sequence[str], message: str, reason: str) -> None:
    """Reports an error on stderr, in the log format that the command line asks for."""
    _start_logs(arguments)
    import structlog

    from gitopsd.report.logs import printable, wants_colour

    if early.log_format(arguments) == "json":
        structlog.get_logger().error(message, reason=reason)
        return
    label = "\x1b[1;31merror:\x1b[0m" if wants_colour(sys.stderr) else "error:"
    with contextlib.suppress(OSError):
        print(label, "\n".join(printable(line) for line in message.split("\n")), file=sys.stderr)


def _leave(status: int) -> NoReturn:
    if process := sys.modules.get("gitopsd.process"):
        process.kill_running()
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            # Otherwise the interpreter tries again on its way out, complains, and changes the status.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    # The interpreter waits for pool threads, and one of them may be in the middle of a slow request.
    deadline = threading.Timer(_EXIT_GRACE_SECONDS, os._exit, [status])
    deadline.daemon = True
    deadline.start()
    sys.exit(status)
