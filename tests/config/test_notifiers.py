import pkgutil
from typing import get_args

import pytest

from gitopsd.config.schema import json_schema
from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.notifier import NotifierSpec
from gitopsd.report.notifying import types

HEAD = "apiVersion: gitopsd.dev/v1\nkind: Notifier\nmetadata: {name: chat}\nspec:\n"


def test_a_notifier_is_loaded_and_does_not_show_its_address(load):
    configuration = load(HEAD + "  type: webhook\n  address: https://example.com/hush\n")
    assert configuration.notifiers[Key("ops", "chat")].spec.address == "https://example.com/hush"
    assert "hush" not in repr(configuration)
    assert "NotifierSpec" in json_schema()["$defs"]


@pytest.mark.parametrize(
    ("kind", "field", "line", "said"),
    [
        ("webhok", "address: https://example.com/hush", 5, "did you mean 'webhook'"),
        ("webhook", "address: example.com/hush", 6, "HTTP or HTTPS URL"),
        ("webhook", "apps: [web]", 4, "give an address"),
        ("webhook", "events: [faild]", 6, "did you mean 'failed'"),
        ("webhook", "adress: https://example.com/hush", 6, "did you mean 'address'"),
        ("github", "address: https://example.com/team/hush", 4, "needs a secretRef"),
        ("github", "address: https://example.com/hush", 6, "repository's page"),
        ("apprise", "address: syslog://hush", 6, "one of the schemes"),
        ("apprise", "address: dbus://hush", 6, "one of the schemes"),
        ("apprise", "address: slack://hush/b/c?%54emplate=blocks.json", 6, "'template' is not allowed"),
        ("apprise", "address: json://example.com/hush?redirect=yes", 6, "'redirect' is not allowed"),
        ("apprise", "address: json://example.com/hush syslog://", 6, "one URL"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_without_the_address(errors, kind, field, line, said):
    [error] = errors(f"{HEAD}  type: {kind}\n  {field}\n")
    assert error.startswith(f"fleet.yaml:{line}: Notifier chat: ")
    assert said in error
    assert "hush" not in error


def test_each_type_has_a_sender_and_each_sender_a_type():
    allowed = get_args(NotifierSpec.model_fields["type"].annotation)
    assert sorted(allowed) == sorted(module.name for module in pkgutil.iter_modules(types.__path__))
    assert all(callable(types.sender_of(name).send) for name in allowed)
