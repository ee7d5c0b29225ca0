import pytest

from gitopsd.core.objects.narrowing import narrowings
from tests.support import objects

TEXT, ANYTHING = {"type": "string"}, {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def having(**properties):
    return {"type": "object", "properties": properties}


def definition(spec, **rest):
    return objects.crd("Widget", "example.com", schema=having(spec=spec), **rest)


def widget(spec, manager="someone", version="v1", fields=None):
    entry = {"manager": manager, "apiVersion": f"example.com/{version}", "fieldsV1": fields or {"f:spec": {}}}
    return {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"managedFields": [entry]}, "spec": spec}


def lost(before, after, resource, manifest=None):
    return {field for found in narrowings(before, after) for field in found.lost_by(resource, manifest)}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (having(a=TEXT), having(a=TEXT, b=TEXT)),
        (having(a=TEXT), having(a=TEXT | {"description": "Reworded", "maxLength": 3})),
        (having(a=having(b=TEXT)), ANYTHING),
        (having(a=TEXT), {"type": "object", "additionalProperties": TEXT}),
    ],
)
def test_a_schema_that_keeps_every_field_needs_no_look_at_the_resources(before, after):
    assert narrowings(definition(before), definition(after)) == []


def test_a_default_that_nobody_changed_is_no_loss():
    before, after = definition(having(a=TEXT, b=TEXT | {"default": "x"})), definition(having(a=TEXT))
    assert lost(before, after, widget({"b": "x"})) == set()
    assert lost(before, after, widget({"b": "y"})) == {".spec.b"}


def test_a_dropped_version_is_in_use_where_somebody_wrote_at_it():
    before, after = definition(ANYTHING, versions=("v2", "v1")), definition(ANYTHING, versions=("v2",))
    assert lost(before, after, widget({}, version="v1")) == {"the version v1"}
    assert lost(before, after, widget({}, version="v2")) == set()


def test_a_new_storage_version_narrows_the_others_unless_a_webhook_converts():
    before = definition(having(a=TEXT, b=TEXT))
    after = definition(having(a=TEXT), versions=("v2", "v1"))
    after["spec"]["versions"][1]["schema"] = before["spec"]["versions"][0]["schema"]
    assert lost(before, after, widget({"b": "x"})) == {".spec.b"}
    after["spec"]["conversion"] = {"strategy": "Webhook"}
    assert lost(before, after, widget({"b": "x"})) == set()


def test_in_the_apps_own_resource_only_what_others_wrote_counts():
    before, after, written = definition(having(a=TEXT, b=TEXT)), definition(having(a=TEXT)), {"f:spec": {"f:b": {}}}
    assert lost(before, after, widget({"b": "x"}, "gitopsd", fields=written), widget({})) == set()
    assert lost(before, after, widget({"b": "x"}, fields={"f:spec": {"f:a": {}}}), widget({})) == set()
    assert lost(before, after, widget({"b": "x"}, fields=written), widget({})) == {".spec.b"}
    assert lost(before, after, widget({"b": "x"}, "gitopsd", fields=written)) == {".spec.b"}
    assert lost(before, after, widget({"b": "x"}, "gitopsd", fields=written), widget({"b": "x"})) == {".spec.b"}


def test_a_new_served_version_that_lacks_a_field_narrows_the_crd():
    before, after = definition(having(a=TEXT, b=TEXT)), definition(having(a=TEXT), versions=("v1", "v2"))
    after["spec"]["versions"][0] = before["spec"]["versions"][0]
    assert lost(before, after, widget({"b": "x"})) == {".spec.b"}
    assert narrowings(after, after) == []
