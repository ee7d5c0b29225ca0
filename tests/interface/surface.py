"""The public interface, one name a line. Run this module to add new names to the snapshot; it never removes one."""

import asyncio
from pathlib import Path

import click
from prometheus_client.parser import text_string_to_metric_families

from gitopsd.cli.group import gitopsd
from gitopsd.config.schema import MODELS
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.status import Action, AppStatus, ChangeSetEntry, ForeignField
from gitopsd.report.metrics import Metrics
from gitopsd.web.application import create_application

SNAPSHOT = Path(__file__).with_name("snapshot.txt")


def current():
    return {*_flags(), *_fields(), *_routes(), *_metrics()}


def recorded():
    return set(SNAPSHOT.read_text().splitlines())


def _flags():
    for name, command in gitopsd.commands.items():
        for parameter in command.params:
            spellings = [*parameter.opts, *parameter.secondary_opts] if isinstance(parameter, click.Option) else []
            yield f"command {name}"
            yield from (f"flag {name} {spelling}" for spelling in spellings)
            if parameter.envvar:
                yield f"variable {name} {parameter.envvar}"
            for choice in getattr(parameter.type, "choices", ()):
                yield f"choice {name} {' '.join([*spellings[:1], choice])}"


def _fields():
    for kind, model in MODELS.items():
        schema = model.model_json_schema()
        yield from (f"field {path}" for path in _paths(schema, kind, schema["$defs"]))


def _routes():
    description = create_application(None, None, None, asyncio.Event()).openapi()
    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            route = f"route {method.upper()} {path}"
            yield route
            yield from (f"{route} ?{one['name']}" for one in operation.get("parameters", ()) if one["in"] == "query")
    for name, schema in description["components"]["schemas"].items():
        yield from (f"reply {path}" for path in _paths(schema, name, {}))


def _paths(schema, path, definitions, within=()):
    """Of each field, and each value that it allows."""
    name = schema.get("$ref", "").rpartition("/")[2]
    if name in definitions and name not in within:
        yield from _paths(definitions[name], path, definitions, (*within, name))
    yield from (f"{path} = {value}" for value in [*schema.get("enum", ()), *filter(None, [schema.get("const")])])
    for key, child in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        yield from _paths(child, f"{path}.{key}", definitions, within)
    for child in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), schema.get("items")):
        if isinstance(child, dict):
            yield from _paths(child, path, definitions, within)


def _metrics():
    key, stripped = Key("ops", "web"), (ForeignField("kubectl-edit", ".data.debug"),)
    row = ChangeSetEntry(
        ObjectId("", "ConfigMap", "web", "a"), "v1", Action.CONFIGURED, stripped=stripped, drifted=True
    )
    outcome = AppStatus(key, objects=(row,))
    metrics = Metrics(lambda: [outcome], lambda: 0)
    metrics.count_reconcile(outcome, {"total": 1}, ["rival"])
    metrics.count_fetch(key, 1, succeeded=True)
    metrics.count_request("get", 200)
    metrics.count_notification(key, "sent")
    for family in text_string_to_metric_families(metrics.text().decode()):
        for sample in family.samples if family.name.startswith("gitopsd_") else ():
            yield f"metric {sample.name} {family.type}"
            yield from (f"metric {sample.name} by {label}" for label in sample.labels)


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(current() | recorded())))
