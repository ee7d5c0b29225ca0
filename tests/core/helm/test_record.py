import pytest
from hypothesis import given
from hypothesis import strategies as st

from gitopsd.core.helm.record import ReleaseRecord
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.render.helm_release import Position
from tests.core.support import seeded

MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\n"
HOOK = "apiVersion: v1\nkind: Pod\nmetadata: {name: a, annotations: {helm.sh/hook: %s}, labels: {%s}}\n"


def test_a_manifest_is_read_with_its_lists_and_past_its_damage():
    listed = "apiVersion: v1\nkind: List\nitems: [{apiVersion: v1, kind: Secret, metadata: {name: b, namespace: x}}, 7]"
    manifest = "\n---\n".join(["# Nothing.", MAP % "a", "[unclosed", listed, "kind: Pod", MAP % "[c]"])
    record = ReleaseRecord({"namespace": "shop", "manifest": manifest})
    assert list(record.objects) == [ObjectId("", "ConfigMap", "shop", "a"), ObjectId("", "Secret", "x", "b")]
    assert record.find(ObjectId("", "Secret", "", "b")).body["kind"] == "Secret"


@pytest.mark.parametrize(
    ("version", "description", "position"),
    [
        (1, "anything", Position(1, is_install=True)),
        (4, "Install complete", Position(1, is_install=True)),
        (4, "Upgrade complete", Position(4, is_install=False)),
        (4, "Rollback to 2", Position(2, is_install=False)),
        (4, "Rollback to 1", Position(1, is_install=True)),
    ],
)
def test_a_record_tells_where_it_was_rendered(version, description, position):
    assert ReleaseRecord({"version": version, "info": {"description": description}}).position == position


def test_the_seal_covers_the_values_and_the_delete_hooks_alone():
    def seal(values=None, event="pre-delete", labels=""):
        return ReleaseRecord({"config": values, "hooks": [{"manifest": HOOK % (event, labels)}]}).seal(Digester())

    assert seal() == seal({}, labels="helm.toolkit.fluxcd.io/name: shop")
    assert len({seal(), seal({"a": 1}), seal(labels="a: b"), seal(event="test")}) == 4
    assert seal(event="test") == seal(event="pre-install", labels="a: b")


_TEXTS = st.sampled_from([MAP % "a", HOOK % ("pre-delete", ""), "---", "kind: List\nitems: 1", "Rollback to 0", ""])
_KEYS = st.sampled_from(["manifest", "hooks", "config", "info", "version", "namespace", "description"])
_JSON = st.recursive(
    st.none() | st.integers(-3, 3) | _TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(_KEYS, inner),
    max_leaves=12,
)


@seeded
@given(st.dictionaries(_KEYS, _JSON))
def test_a_record_of_any_shape_can_be_read(content):
    record = ReleaseRecord(content)
    assert record.position.revision >= 1 and isinstance(record.values, dict) and record.seal(Digester())
    assert all(found.body["metadata"]["name"] == key.name for key, found in record.objects.items())
