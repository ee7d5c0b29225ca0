import pytest

from gitopsd.build.recipe import Budget, Rendering
from gitopsd.build.substitution.objects import substitute
from gitopsd.core.errors import BuildError
from gitopsd.core.masking import MASK, Mask
from gitopsd.core.render.manifest import Build, Manifest
from tests.build.support import app
from tests.support import objects


def with_secret(text):
    build = Build((Manifest(objects.config_map("web", {"a": text}), "a.yaml:1"),), secrets=frozenset({text}))
    return substitute(build, Rendering(app(postBuild={"substitute": {"HOST": "db"}}), None, Budget(60)))


def test_a_secret_value_stays_masked_after_its_variable_is_replaced():
    built = with_secret("hunter2@${HOST}")
    body = built.manifests[0].body
    assert body["data"] == {"a": "hunter2@db"}
    assert Mask(body, secrets=built.secrets).value((), body)["data"] == {"a": MASK}


def test_no_piece_of_a_secret_value_is_named_as_a_variable():
    with pytest.raises(BuildError, match=r"ConfigMap/web: \.data\.a: a secret value holds") as caught:
        with_secret("a${hunter2}b")
    assert "hunter2" not in caught.value.message
