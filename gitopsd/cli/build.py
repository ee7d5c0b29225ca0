import re
from pathlib import Path

import click

from gitopsd.cli.invocation import Invocation
from gitopsd.cli.options import Command, url_options

_KUBE_VERSION = re.compile(r"v?[0-9]+\.[0-9]+(\.[0-9]+([-+][-+.0-9A-Za-z]+)?)?")


def _variables(_context: click.Context, _option: click.Parameter, assignments: tuple[str, ...]) -> dict[str, str]:
    from gitopsd.core.spec.variables import VARIABLE_NAME, VARIABLE_NAME_RULE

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
@click.argument("name", metavar="APP", required=False)
@click.option(
    "--local",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Build from this working copy of the repository.",
)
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
    name: str | None,
    local: Path | None,
    variables: dict[str, str],
    kube_version: str,
    show_secrets: bool,
) -> int:
    """Print an App's desired objects as YAML, or with -o json as a List. APP may be left out if there is only one.

    Exits 0, 1 if the build failed, and 2 for bad usage or configuration.
    """
    settings, configuration = invocation.settings(), invocation.provider().load()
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

    from gitopsd.cli.view import output
    from gitopsd.core.spec.variables import PostBuild
    from gitopsd.core.syntax.yaml.writer import write_documents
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
    if invocation.as_json:
        output.write_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        output.write_data(write_documents(objects))
    return 0
