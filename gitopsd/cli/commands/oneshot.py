"""The commands that do their work once, in this process and with no daemon. `gitopsd.oneshot` does the work."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gitopsd.cli.invocation import Invocation
from gitopsd.cli.options import Command, local_source_option, lockdown_arguments, url_options
from gitopsd.core.errors import ConfigError
from gitopsd.core.text import counted

if TYPE_CHECKING:
    from gitopsd.config.flux.working_copy import LocalSource
    from gitopsd.core.fleet.configuration import Configuration
    from gitopsd.core.status import AppStatus

_KUBE_VERSION = re.compile(r"v?[0-9]+\.[0-9]+(\.[0-9]+([-+][-+.0-9A-Za-z]+)?)?")


def _local_option(help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    directory = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
    return click.option("--local", metavar="DIR", type=directory, help=help)


def _flux_options(help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda command: click.option("--flux", is_flag=True, help=help)(local_source_option()(command))


def _refuse_without_flux(**given: object) -> None:
    for name, value in given.items():
        if value:
            raise click.UsageError(f"--{name.replace('_', '-')} goes with --flux.")


def _working_copy() -> Path:
    from gitopsd.source.git.local_remotes import root_of

    if (root := root_of(Path.cwd())) is None:
        raise click.UsageError("The current directory is in no working copy; name one with --local DIR.")
    return root


def _load(invocation: Invocation, names: Sequence[str]) -> "Configuration":
    """Refuses an unknown App before anything slow is imported. What an AppSet generates is known only later."""
    configuration = invocation.loader().load()
    if not configuration.app_sets:
        for name in names:
            configuration.app_named(name)
    return configuration


@click.command(cls=Command, shared=url_options(), short_help="Make the cluster equal to Git, once.")
@click.argument("names", metavar="[APP]...", nargs=-1)
@click.option("--approve-prune", is_flag=True, help="Also delete what the prune guard would hold.")
@click.option("--decline-prune", is_flag=True, help="Leave what the prune guard holds as it is, unmanaged.")
def sync(invocation: Invocation, names: tuple[str, ...], *, approve_prune: bool, decline_prune: bool) -> int:
    """Make the cluster equal to Git, once and with no daemon, for the named Apps or for all.

    Exits 0 if in sync, 1 if an App failed or has deletions held, and 2 for bad usage or configuration.
    """
    if approve_prune and decline_prune:
        raise click.UsageError("Give either --approve-prune or --decline-prune, not both.")
    settings, configuration = invocation.settings(), _load(invocation, names)

    from gitopsd.cli.view import progress, reports
    from gitopsd.oneshot import commands
    from gitopsd.web import models

    with progress.shown(not invocation.as_json) as advance:
        results = commands.sync(
            settings,
            configuration,
            names,
            manual=bool(names),
            approve_prune=approve_prune,
            decline_prune=decline_prune,
            progress=advance,
        )
    report = models.report(results)
    invocation.show(report, lambda: reports.listing(report["apps"], planned=False))
    return 0 if all(result.ready or result.suspended for result in results) else 1


@click.command(
    cls=Command, shared=url_options(), more_forms=["markdown"], short_help="Show what sync would do, field by field."
)
@click.argument("names", metavar="[APP]...", nargs=-1)
@click.option("--revision", metavar="REF", help="Plan this branch, tag or commit.")
@_local_option("Plan this working copy of the repository.")
@click.option("--recursive", is_flag=True, help="Also plan the Apps that these Apps deploy.")
@click.option(
    "--trusted-namespaces",
    "trusted",
    metavar="GLOB",
    multiple=True,
    envvar="GITOPSD_TRUSTED_NAMESPACES",
    help="With --recursive: the daemon's flag of that name; may be repeated.",
)
@_flux_options("Plan the working copy for the cluster's Flux resources. Needs no --config.")
@click.option("--flux-namespace", metavar="NAME", help="With --flux: the daemon's flag of that name.")
@click.option("--default-service-account", metavar="NAME", help="With --flux: the daemon's flag of that name.")
@click.option("--no-cross-namespace-refs", is_flag=True, help="With --flux: the daemon's flag of that name.")
@click.option("--no-remote-bases", is_flag=True, help="With --flux: the daemon's flag of that name.")
def plan(
    invocation: Invocation,
    names: tuple[str, ...],
    revision: str | None,
    local: Path | None,
    recursive: bool,
    trusted: tuple[str, ...],
    flux: bool,
    local_sources: tuple["LocalSource", ...],
    flux_namespace: str | None,
    **lockdown: str | bool | None,
) -> int:
    """Show what sync would do, field by field. Writes nothing.

    Exits 0 if nothing would change, 1 if something would, and 2 for an error.
    """
    if revision is not None and local is not None:
        raise click.UsageError("Give either --revision or --local, not both.")
    if revision == "":
        raise click.UsageError("--revision is empty.")
    settings = replace(
        invocation.settings(), trusted_namespaces=tuple(one for given in trusted for one in given.split(","))
    )
    if flux:
        from gitopsd.core.fleet.configuration import EMPTY

        root = local or _working_copy()
        has_files = invocation.names_configuration or invocation.typed & {"path", "namespace"}
        configuration = invocation.loader().load() if has_files else EMPTY
        flux_namespace = flux_namespace or settings.flux_namespace
        settings = replace(settings, flux_namespace=flux_namespace, flux_flags=lockdown_arguments(**lockdown))
    else:
        _refuse_without_flux(local_source=local_sources, flux_namespace=flux_namespace, **lockdown)
        configuration = _load(invocation, names)

    from gitopsd.cli.view import markdown, output, progress, reports
    from gitopsd.oneshot import commands
    from gitopsd.web import models

    with progress.shown(not invocation.as_json) as advance:
        if flux:
            results = commands.plan_flux(
                settings, configuration, names, root, revision=revision, local_sources=local_sources, progress=advance
            )
        else:
            results = commands.plan(
                settings,
                configuration,
                names,
                manual=bool(names),
                revision=revision,
                local=local,
                recursive=recursive,
                progress=advance,
            )
    report = models.report(results)
    failed = [app for app, result in zip(report["apps"], results, strict=True) if result.failed]
    if invocation.output == "markdown":
        output.write_data(markdown.comment(report["apps"], failed))
    else:
        invocation.show(report, lambda: reports.listing(report["apps"], planned=True, failed=len(failed)))
    return exit_status(results)


def exit_status(results: Sequence["AppStatus"]) -> int:
    from gitopsd.oneshot.plan_recursive import would_change

    if any(result.failed for result in results):
        return 2
    return 1 if any(map(would_change, results)) else 0


def _variables(_context: click.Context, _option: click.Parameter, assignments: tuple[str, ...]) -> dict[str, str]:
    from gitopsd.core.spec.building import VARIABLE_NAME, VARIABLE_NAME_RULE

    variables = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise click.BadParameter("write it as NAME=VALUE")
        if not VARIABLE_NAME.fullmatch(name):
            raise click.BadParameter(VARIABLE_NAME_RULE)
        if re.search(r"[\ud800-\udfff]", value):
            raise click.BadParameter(f"the value of {name} is not UTF-8 text")
        variables[name] = value
    return variables


def _kube_version(_context: click.Context, _option: click.Parameter, version: str | None) -> str:
    if version is not None and not _KUBE_VERSION.fullmatch(version):
        raise click.BadParameter("write it like 1.34 or v1.34.3")
    return version or ""


@click.command(cls=Command, shared=url_options(), short_help="Print an App's desired objects.")
@click.argument("arguments", metavar="[APP | --flux [PATH] [NAME]]", nargs=-1)
@_flux_options("Build all that a cluster's directory leads to, through Flux's resources.")
@_local_option("Build from this working copy of the repository.")
@click.option(
    "--var",
    "variables",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_variables,
    help="Set a variable, over the App's postBuild; may be repeated.",
)
@click.option("--kube-version", metavar="VERSION", callback=_kube_version, help="The version that charts are told of.")
@click.option("--show-secrets", is_flag=True, help="Do not mask secret values.")
def build(
    invocation: Invocation,
    arguments: tuple[str, ...],
    flux: bool,
    local_sources: tuple["LocalSource", ...],
    local: Path | None,
    variables: dict[str, str],
    kube_version: str,
    show_secrets: bool,
) -> int:
    """Print an App's desired objects as YAML, or with -o json as a List. APP may be left out if there is only one.

    With --flux, PATH is a cluster's directory, and NAME one Kustomization or HelmRelease: [KIND/][NAMESPACE/]NAME.

    Exits 0, 1 if the build failed or could not see everything, and 2 for bad usage or configuration.
    """
    if len(arguments) > (2 if flux else 1):
        raise click.UsageError(f"Got unexpected extra argument ({arguments[-1]})")
    if flux:
        return _build_flux(invocation, arguments, local, local_sources, variables, kube_version, show_secrets)
    _refuse_without_flux(local_source=local_sources)
    name = arguments[0] if arguments else None
    settings, configuration = invocation.settings(), invocation.loader().load()
    if configuration.app_sets:
        from gitopsd.oneshot import offline, selection

        configuration = offline.expanded(settings, configuration, name, local)
        selection.chosen(configuration, [name] if name else [])  # Its error says what the AppSets could not generate.
    if name is not None:
        app = configuration.app_named(name)
    elif len(configuration.apps) == 1:
        [app] = configuration.apps.values()
    else:
        raise click.UsageError(f"Name the App to build; {len(configuration.apps)} are configured.")

    import structlog

    from gitopsd.core.spec.building import PostBuild
    from gitopsd.oneshot import offline

    if variables:
        given = app.spec.post_build or PostBuild()
        post_build = given.model_copy(update={"substitute": given.substitute | variables})
        app = app.model_copy(update={"spec": app.spec.model_copy(update={"post_build": post_build})})
    objects, notes = offline.build(
        settings, configuration, app, local=local, show_secrets=show_secrets, kube_version=kube_version
    )
    for note in notes:
        structlog.get_logger().warning(note, app=str(app.key))
    invocation.show_objects(objects)
    return 0


def _build_flux(
    invocation: Invocation,
    arguments: tuple[str, ...],
    local: Path | None,
    local_sources: Sequence["LocalSource"],
    variables: dict[str, str],
    kube_version: str,
    show_secrets: bool,
) -> int:
    if given := sorted(invocation.typed & {"config", "url", "path", "namespace"}):
        raise click.UsageError(f"Give either --flux or --{given[0]}, not both.")
    directory, names = local or Path(), list(arguments)
    if len(names) == 2 or (names and (directory / names[0]).is_dir()):
        directory /= names.pop(0)
    if not directory.is_dir() or not directory.resolve().is_relative_to(local or "/"):
        raise click.UsageError(f"{directory} is not a directory of the working copy.")

    import structlog

    from gitopsd.importers.flux.building import build_cluster

    built = build_cluster(
        invocation.settings(),
        directory,
        names[0] if names else None,
        root=local,
        local_sources=local_sources,
        variables=variables,
        kube_version=kube_version,
        show_secrets=show_secrets,
    )
    invocation.show_objects(built.objects)
    for note in built.notes:
        structlog.get_logger().warning(note)
    for problem in built.unseen:
        structlog.get_logger().error(problem)
    return 1 if built.unseen else 0


@click.command(cls=Command, shared=url_options(), short_help="Check the configuration, with no cluster.")
@click.option("--schema", is_flag=True, help="Print the configuration's JSON Schema instead.")
@_local_option("Run AppSets' git generators on this working copy.")
def validate(invocation: Invocation, schema: bool, local: Path | None) -> int:
    """Check the configuration. Needs no cluster and fetches nothing.

    Exits 0, or 2 if it is invalid.
    """
    from gitopsd.cli.view import output
    from gitopsd.core.release.dependencies import mistake

    if schema:
        from gitopsd.config.schema import json_schema

        output.write_json(json_schema())
        return 0
    configuration = invocation.loader().load()
    if configuration.app_sets:
        from gitopsd.config.app_sets import AppSets
        from gitopsd.source.local import working_copy

        configuration = AppSets().expand(configuration, lambda source: working_copy(source, local) if local else None)
    expansions = sorted(configuration.expansions.items())
    if problems := [f"AppSet {key}: {expansion.problem}" for key, expansion in expansions if expansion.problem]:
        raise ConfigError("\n".join(problems))
    unread = [key for key, expansion in expansions if expansion.is_pending]
    # While an AppSet is unread, an App that seems to be missing may be one that it generates.
    if not unread:
        mistakes = [(key, mistake(app, configuration.apps)) for key, app in sorted(configuration.apps.items())]
        if problems := [f"App {key}: {wrong.message}" for key, wrong in mistakes if wrong]:
            raise ConfigError("\n".join(problems))
    document: dict[str, object] = {
        "sources": [key._asdict() for key in sorted(configuration.sources)],
        "apps": [key._asdict() for key in sorted(configuration.apps)],
    }
    if expansions:
        from gitopsd.web.models import app_set_report

        document["appSets"] = [app_set_report(expansion) for _, expansion in expansions]
    found = f"{counted(len(configuration.sources), 'Source')}, {counted(len(configuration.apps), 'App')}"
    hints = [[(f"The AppSet {key} reads Git; to check its Apps and dependsOn, add --local DIR.", "")] for key in unread]
    invocation.show(document, lambda: [[("Valid: ", "bold green"), (found, "")], *hints])
    return 0


@click.command(
    cls=Command, shared=url_options("The object's namespace."), short_help="Show who owns each field of a live object."
)
@click.argument("target", metavar="KIND/NAME")
def owners(invocation: Invocation, target: str) -> int:
    """Show each field of a live object, its managers, and what the policy does with it and why.

    Give --config or --url to have the fields judged against Git and their App's policy. Writes nothing.
    """
    kind, _, name = target.partition("/")
    if not kind or not name:
        raise click.UsageError(f"Write the object as KIND/NAME, like deployment/web, not {target!r}.")
    configuration = None
    if invocation.names_configuration or "path" in invocation.typed:
        configuration = invocation.loader(namespace_is_free=True).load()

    from gitopsd.cli.view import ownership
    from gitopsd.oneshot.owners import owners as owners_of

    found = owners_of(invocation.settings(), configuration, kind, name, invocation.namespace)
    invocation.show(ownership.document(found), lambda: ownership.tree(found))
    return 0
