from typing import get_args

import pytest

from gitopsd.config.schema import json_schema
from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.notifier import OWN_TYPES, NotifierType
from gitopsd.report.notifying import types
from gitopsd.report.resource_event import ResourceEvent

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
        ("slack", "exclusionList: ['(?<=a)b']", 6, "not a valid regular expression"),
        ("github", "commitStatusExpr: event.shout()", 6, "shout is not supported"),
        ("pagerduty", "address: https://example.com/hush", 4, "needs a channel"),
        ("apprise", "address: json://example.com/hush\n  timeout: 5s", 4, "cannot have timeout"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_without_the_address(errors, kind, field, line, said):
    [error] = errors(f"{HEAD}  type: {kind}\n  {field}\n")
    assert error.startswith(f"fleet.yaml:{line}: Notifier chat: ")
    assert said in error
    assert "hush" not in error


def test_each_type_has_a_sender():
    for name in get_args(NotifierType):
        assert callable(types.sender_of(name, follows_resources=False).send)
        assert name in OWN_TYPES or types.sender_of(name, follows_resources=True).takes is ResourceEvent
