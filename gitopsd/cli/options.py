"""The flags that commands share, and the `Command` class that turns them into an `Invocation`."""

import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click
from click.core import ParameterSource

from gitopsd.cli import early
from gitopsd.cli.invocation import Invocation
from gitopsd.core.limits import MIB
from gitopsd.core.syntax.duration import parse_duration


def flag(*names: str, **settings: Any) -> click.Option:
    """Returns a flag that also reads its GITOPSD_<FLAG> variable."""
    variable = "GITOPSD_" + names[0].removeprefix("--").replace("-", "_").upper()
    return click.Option(names, envvar=variable, **settings)


def seconds_of(name: str, text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=name) from None
    if seconds < 0.001:
        raise click.BadParameter("it must be longer than zero", param_hint=name)
    return seconds


def _bytes_of(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,7})(Mi|Gi)", text)
    size = int(found[1]) * (MIB if found[2] == "Mi" else 1024 * MIB) if found else 0
    if size < 64 * MIB:
        raise ValueError("give a size such as 512Mi or 2Gi, of at least 64Mi")
    return size


def _choice(*words: str) -> click.Choice[str]:
    return click.Choice(words, case_sensitive=False)


def common_options(more_forms: Sequence[str] = ()) -> list[click.Option]:
    return [
        flag("--config", multiple=True, type=click.Path(readable=False), help="A file or directory; may be repeated."),
        flag("--kubeconfig", metavar="FILE", help="Default: KUBECONFIG, ~/.kube/config, then the pod's account."),
        flag("--context", metavar="NAME", help="The kubeconfig's context to use."),
        flag("--state-namespace", metavar="NAME", help="Holds gitopsd's state. Default: the pod's, or gitopsd-system."),
        flag("--cache-dir", metavar="DIR", help="Holds fetched repositories. Default: in the user's cache."),
        flag(
            "--concurrency",
            type=click.IntRange(1, 256),
            metavar="N",
            help="The most requests to a cluster at once. Default: 16, and up to 64 if it is far away.",
        ),
        flag(
            "--build-memory",
            type=_bytes_of,
            metavar="SIZE",
            help="The memory for all builds together, such as 512Mi. Default: half of the container's limit.",
        ),
        flag("--log-level", type=_choice("debug", "info", "warning", "error"), help="The least that is logged."),
        flag("--log-format", type=_choice("json", "console"), help="Default: console on a terminal, else json."),
        flag("--output", "-o", type=_choice("text", "json", *more_forms), default="text", help="The result's form."),
    ]


def url_options(namespace_help: str = "With --url: for objects that name no namespace.") -> list[click.Option]:
    return [
        flag("--url", metavar="URL", help="A repository to deploy, in place of --config."),
        flag("--path", metavar="DIR", help="With --url: the directory in it. Default: the root."),
        flag("--namespace", "-n", metavar="NAME", help=namespace_help),
    ]


def local_source_option() -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Returns `--local-source`, which a command gets as `local_sources`, a tuple of `LocalSource`."""

    def parsed(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> tuple[object, ...]:
        if not texts:
            return ()
        from gitopsd.config.flux.working_copy import LocalSource

        try:
            return tuple(map(LocalSource.parse, texts))
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return click.option(
        "--local-source",
        "local_sources",
        metavar="SOURCE[=DIR]",
        multiple=True,
        callback=parsed,
        help="A source of Flux's whose files the working copy has, at its root or in DIR. "
        "Give its URL or KIND/NAMESPACE/NAME; may be repeated.",
    )


def lockdown_arguments(**options: str | bool | None) -> tuple[str, ...]:
    """Spells the options that were given as arguments of Flux's controllers."""
    given = {f"--{name.replace('_', '-')}": value for name, value in options.items() if value}
    return tuple(name if value is True else f"{name}={value}" for name, value in given.items())


def client_options() -> list[click.Option]:
    return [
        flag("--server", metavar="URL", default="http://127.0.0.1:8080", show_default=True, help="The daemon."),
        flag("--api-token-file", metavar="FILE", help="Holds its token. Default: the token in GITOPSD_API_TOKEN."),
    ]


class Command(click.Command):
    """Adds the common flags, starts the logs, and hands the callback an Invocation before its own arguments.

    `shared` are further flags for the Invocation, and `more_forms` further values for --output. A `daemon` logs at
    info by default even on a terminal.
    """

    def __init__(
        self,
        *args: Any,
        shared: Sequence[click.Option] = (),
        daemon: bool = False,
        more_forms: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._shared = [*shared, *common_options(more_forms)]
        self._daemon = daemon
        self.params += self._shared

    def invoke(self, ctx: click.Context) -> Any:
        own = dict(ctx.params)
        shared = {option.name: own.pop(option.name) for option in self._shared if option.name}
        typed = frozenset(name for name in shared if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE)
        # On a terminal the result of a one-shot command says what the info lines would.
        default_level = "warning" if sys.stderr.isatty() and not self._daemon else "info"
        early.start_logs(shared.pop("log_level") or default_level, shared.pop("log_format"))
        assert self.callback is not None
        return ctx.invoke(self.callback, Invocation(typed=typed, **shared), **own)
