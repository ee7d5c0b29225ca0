import pytest

from gitopsd.core.render.normalize import clean, drop_forbidden_nulls, has_null, schema_in
from tests.core.support import obj


def cleaned(body, keep_status=False):
    clean(body, keep_status=keep_status)
    return body


def test_a_saved_object_loses_what_the_server_wrote():
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": "{}", "deployment.kubernetes.io/revision": "3"}
    metadata = {"uid": "u", "creationTimestamp": None, "labels": None, "annotations": annotations}
    assert cleaned(obj(metadata=metadata, status={"a": 1})) == obj()
    assert cleaned(obj(status={"a": 1}), keep_status=True) == obj(status={"a": 1})


def test_string_data_is_folded_in_and_wins():
    secret = obj("Secret", data={"a": "b2xk", "wrapped": "b2\nxk\n"}, stringData={"a": "ü", "empty": None})
    assert cleaned(secret) == obj("Secret", data={"a": "w7w=", "wrapped": "b2xk", "empty": ""})


def test_another_groups_secret_is_left_alone():
    assert cleaned(obj("Secret", "example.com/v1", stringData={"a": 1}))["stringData"] == {"a": 1}


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ({"stringData": {"pin": 73310}}, ".stringData.pin must be a string"),
        ({"data": {"pin": "73310!"}}, ".data.pin is not base64"),
        ({"data": {"pin": "73310ü"}}, ".data.pin is not base64"),
        ({"data": "73310"}, ".data must be a map"),
    ],
)
def test_a_bad_secret_is_refused_without_its_value(body, problem):
    with pytest.raises(ValueError, match=problem) as raised:
        cleaned(obj("Secret", **body))
    assert "73310" not in str(raised.value)


def test_a_built_in_kind_loses_nulls_and_keeps_empty_values():
    body = obj("Pod", spec={"volumes": None, "containers": [{"env": None, "args": [], "resources": {}}]})
    kept = drop_forbidden_nulls(body, None)
    assert kept["spec"] == {"containers": [{"args": [], "resources": {}}]}
    assert has_null(body) and not has_null(kept)


def test_nulls_stay_where_the_schema_allows_them():
    properties = {
        "plain": {"type": "string"},
        "optional": {"type": "string", "nullable": True},
        "values": {"x-kubernetes-preserve-unknown-fields": True, "properties": {"typed": {"type": "string"}}},
    }
    schema = {"properties": {"spec": {"properties": properties}}}
    definition = {"spec": {"versions": [{"name": "v1"}, {"name": "v2", "schema": {"openAPIV3Schema": schema}}]}}
    body = obj("Thing", "a.io/v2", spec={"plain": None, "optional": None, "values": {"typed": None, "a": {"b": None}}})
    kept = drop_forbidden_nulls(body, schema_in(definition, "a.io/v2"))
    assert kept["spec"] == {"optional": None, "values": {"a": {"b": None}}}
    assert schema_in(definition, "a.io/v1") is None


def test_a_definition_keeps_nulls_in_its_defaults():
    body = obj("CustomResourceDefinition", "apiextensions.k8s.io/v1", spec={"default": {"a": None}, "names": None})
    assert drop_forbidden_nulls(body, None)["spec"] == {"default": {"a": None}}
