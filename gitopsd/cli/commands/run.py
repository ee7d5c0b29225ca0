"""`gitopsd run`, which starts the daemon and its HTTP server, and stops them on a signal."""

import contextlib
import queue
import re
import signal
from dataclasses import replace
from pathlib import Path

import click

from gitopsd import __version__
from gitopsd.cli.invocation import Invocation
from gitopsd.cli.options import Command, flag, lockdown_arguments, url_options
from gitopsd.cli.signals import INTERRUPTS


@click.command(
    cls=Command,
    shared=url_options(),
    daemon=True,
    short_help="Run the daemon.",
    params=[
        flag("--listen", metavar="HOST:PORT", default="127.0.0.1:8080", show_default=True, help="For API and metrics."),
        flag("--api-token-file", metavar="FILE", help="Holds the API's token. Required beyond loopback."),
        flag("--read-token-file", metavar="FILE", help="Holds a second token, which can only read."),
        flag("--path-prefix", metavar="PATH", help="Also serve under this path, for a proxy that does not strip it."),
        flag("--webhook-secret-file", metavar="FILE", help="Holds the secret of push webhooks, and turns them on."),
        flag("--crds", is_flag=True, help="Also follow custom resources. --config is then optional."),
        flag(
            "--trusted-namespaces", metavar="GLOB", multiple=True, help="Where resources are not tenants'. Repeatable."
        ),
        flag("--flux", is_flag=True, help="Also reconcile Flux's resources. --config is then optional."),
        flag(
            "--flux-namespace",
            metavar="NAME",
            default="flux-system",
            show_default=True,
            help="Where Flux is installed.",
        ),
        flag("--shadow", is_flag=True, help="With --flux: only report what would be done differently."),
        flag("--default-service-account", metavar="NAME", help="With --flux: as for Flux's controllers."),
        flag("--no-cross-namespace-refs", is_flag=True, help="With --flux: as for Flux's controllers."),
        flag("--no-remote-bases", is_flag=True, help="With --flux: as for Flux's controllers."),
        flag("--advertise", metavar="HOST:PORT", help="Where standbys reach this daemon. Default: from --listen."),
        flag("--shard", metavar="NAME", help="Take the Apps labelled gitopsd.dev/shard: NAME, not the unlabelled."),
        flag("--no-leader-election", is_flag=True, help="Take no Lease. Only for a daemon that is sure to be alone."),
    ],
)
def run(
    invocation: Invocation,
    listen: str,
    api_token_file: str | None,
    read_token_file: str | None,
    path_prefix: str | None,
    webhook_secret_file: str | None,
    crds: bool,
    trusted_namespaces: tuple[str, ...],
    flux: bool,
    flux_namespace: str,
    shadow: bool,
    advertise: str | None,
    shard: str | None,
    no_leader_election: bool,
    **lockdown: str | bool | None,
) -> int:
    """Run the daemon: poll Git, repair drift, and serve the API and the metrics.

    SIGHUP reloads the configuration. Exits 0 after SIGTERM or Ctrl-C, and 2 for bad usage or configuration.
    """
    from gitopsd.cli import footprint

    footprint.tune_malloc()
    footprint.load_kubernetes_sparingly()
    # Of all that can be waited on, only a SimpleQueue is safe to use from a signal handler.
    signals: queue.SimpleQueue[int] = queue.SimpleQueue()
    signal.signal(signal.SIGHUP, lambda number, _: signals.put(number))
    token_path = _path("--api-token-file", api_token_file)
    read_token_path = _path("--read-token-file", read_token_file)
    secret_path = _path("--webhook-secret-file", webhook_secret_file)
    if advertise is not None and not re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):[0-9]{1,5}", advertise):
        raise click.UsageError("Write --advertise as HOST:PORT.")
    settings = replace(invocation.settings(), leader_election=not no_leader_election)
    settings = replace(settings, crds=crds, trusted_namespaces=_trusted(trusted_namespaces, crds))
    flux_flags = lockdown_arguments(**lockdown)
    if (shadow or flux_flags) and not flux:
        raise click.UsageError(f"{'--shadow' if shadow else flux_flags[0].partition('=')[0]} goes with --flux.")
    settings = replace(settings, flux=flux, flux_namespace=flux_namespace, flux_flags=flux_flags, shadow=shadow)
    from gitopsd.config.resources import NoFiles

    only_resources = (crds or flux) and not (invocation.names_configuration or invocation.typed & {"path", "namespace"})
    loader = NoFiles() if only_resources else invocation.loader()
    settings = replace(settings, shard=_shard(shard, no_leader_election))

    import structlog

    from gitopsd.daemon.daemon import Daemon
    from gitopsd.web.server import WebServer

    log = structlog.get_logger()
    daemon = Daemon(settings, loader)
    server = WebServer(
        daemon, listen, token_path, secret_path, read_token_file=read_token_path, path_prefix=path_prefix or ""
    )
    # Until here an interrupt simply ends the process. From here on there is work to wind down.
    for number in INTERRUPTS:
        signal.signal(number, lambda number, _: signals.put(number))
    with contextlib.ExitStack() as running:
        server.start()
        running.callback(server.stop)
        # The daemon stops first, so that callers who wait on a reconcile get their answer.
        daemon.start(advertise or server.advertised)
        running.callback(daemon.stop)
        log.info("listening", address=server.address, version=__version__, apps=daemon.app_count)
        while (received := _next_signal(signals)) is signal.SIGHUP:
            daemon.reload()
        log.info("stopping", signal=received.name)
    return 0


def _shard(name: str | None, no_leader_election: bool) -> str:
    from gitopsd.core.fleet import shards

    if name is not None and not shards.is_name(name):
        raise click.UsageError(f"--shard: {shards.NAME_RULE}.")
    if name and no_leader_election:
        raise click.UsageError("--shard needs the Lease, by which other shards know that this one is alive.")
    return name or ""


def _trusted(values: tuple[str, ...], crds: bool) -> tuple[str, ...]:
    globs = tuple(glob.strip() for value in values for glob in value.split(","))
    if globs and not crds:
        raise click.UsageError("--trusted-namespaces goes with --crds.")
    if not all(re.fullmatch(r"[-a-z0-9*?\[\]!]+", glob) for glob in globs):
        raise click.UsageError("Write --trusted-namespaces as a namespace or a glob, like platform-*.")
    return globs


def _path(name: str, value: str | None) -> Path | None:
    if value == "":
        raise click.UsageError(f"{name} is empty.")
    return None if value is None else Path(value).expanduser()


def _next_signal(signals: queue.SimpleQueue[int]) -> signal.Signals:
    while True:
        # A signal that the kernel hands to another thread does not end this wait; its handler runs afterwards.
        with contextlib.suppress(queue.Empty):
            return signal.Signals(signals.get(timeout=1))
