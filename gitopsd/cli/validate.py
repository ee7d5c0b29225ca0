from pathlib import Path

import click

from gitopsd.cli.invocation import Invocation
from gitopsd.cli.options import Command, url_options
from gitopsd.core.errors import ConfigError
from gitopsd.core.text import counted


@click.command(cls=Command, shared=url_options(), short_help="Check the configuration, with no cluster.")
@click.option("--schema", is_flag=True, help="Print the configuration's JSON Schema instead.")
@click.option(
    "--local",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Run AppSets' git generators on this working copy.",
)
def validate(invocation: Invocation, schema: bool, local: Path | None) -> int:
    """Check the configuration. Needs no cluster and fetches nothing.

    Exits 0, or 2 if it is invalid.
    """
    from gitopsd.cli.view import output
    from gitopsd.core.release.dependencies import mistake
    from gitopsd.web import models

    if schema:
        from gitopsd.config.schema import json_schema

        output.write_json(json_schema())
        return 0
    configuration = invocation.provider().load()
    if configuration.app_sets:
        from gitopsd.config.app_sets import AppSets
        from gitopsd.source.local import working_copy

        configuration = AppSets().expand(configuration, lambda source: working_copy(source, local) if local else None)
    expansions = sorted(configuration.expansions.items())
    if problems := [f"AppSet {key}: {expansion.problem}" for key, expansion in expansions if expansion.problem]:
        raise ConfigError("\n".join(problems))
    unread = [key for key, expansion in expansions if expansion.is_pending]
    # An App that seems to be missing may be one that a git generator gives.
    mistakes = (
        [] if unread else [(key, mistake(app, configuration.apps)) for key, app in sorted(configuration.apps.items())]
    )
    if found_wrong := [f"App {key}: {wrong.message}" for key, wrong in mistakes if wrong]:
        raise ConfigError("\n".join(found_wrong))
    if invocation.as_json:
        sources = [key._asdict() for key in sorted(configuration.sources)]
        app_sets = {"appSets": [models.app_set_report(expansion) for _, expansion in expansions]} if expansions else {}
        output.write_json(
            {"sources": sources, "apps": [key._asdict() for key in sorted(configuration.apps)]} | app_sets
        )
    else:
        found = f"{counted(len(configuration.sources), 'Source')}, {counted(len(configuration.apps), 'App')}"
        output.write_lines([[("Valid: ", "bold green"), (found, "")]])
        for key in unread:
            output.write_lines(
                [[(f"The AppSet {key} reads Git; to check its Apps and dependsOn, add --local DIR.", "")]]
            )
    return 0
