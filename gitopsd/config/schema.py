"""The kinds of document, and their JSON Schema."""

from typing import Any

from pydantic.json_schema import models_json_schema

from gitopsd.core.spec.app import App
from gitopsd.core.spec.app_set import AppSet
from gitopsd.core.spec.notifier import Notifier
from gitopsd.core.spec.source import Source

API_VERSION = "gitopsd.dev/v1"
MODELS: dict[str, type[Source] | type[App] | type[AppSet] | type[Notifier]] = {
    "Source": Source,
    "App": App,
    "AppSet": AppSet,
    "Notifier": Notifier,
}


def json_schema() -> dict[str, Any]:
    """The schema chooses by `kind` and not with oneOf, so an editor complains only about the kind that was meant."""
    references, definitions = models_json_schema([(model, "validation") for model in MODELS.values()])
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "gitopsd configuration",
        "type": "object",
        "required": ["apiVersion", "kind"],
        "properties": {"apiVersion": {"const": API_VERSION}, "kind": {"enum": list(MODELS)}},
        "allOf": [
            {
                "if": {"required": ["kind"], "properties": {"kind": {"const": kind}}},
                "then": references[model, "validation"],
            }
            for kind, model in MODELS.items()
        ],
        **definitions,
    }
