from gitopsd.build import builder
from gitopsd.core.inventory.history import Revision
from gitopsd.core.objects.digest import Digester
from gitopsd.runtime.render.cache import RenderCache, Renders
from gitopsd.runtime.render.key_index import KeyIndex
from gitopsd.source.local import LocalArtifact
from tests.build.support import Checkout, app, config_map


def test_a_pinned_app_is_surveyed_once_at_each_of_its_two_revisions(tmp_path, monkeypatch):
    Checkout(tmp_path).write({"old/a.yaml": config_map("a"), "new/b.yaml": config_map("b")})
    surveyed, build_key = [], builder.build_key
    monkeypatch.setattr(builder, "build_key", lambda one, at: surveyed.append(one.spec.path) or build_key(one, at))
    renders, today, artifact = Renders(), app("new"), LocalArtifact(tmp_path)
    builds = RenderCache("id", Digester(), lambda _: renders, None, None, None, None, None, KeyIndex())
    pinned = Revision(id=1, spec='{"sourceRef": {"name": "test"}, "path": "old"}')

    def keys():
        return builds.key(today, artifact), builds.key(builds.earlier(today, pinned), artifact)

    assert len({*keys(), *keys(), *keys()}) == 2
    assert surveyed == ["new", "old"]
    assert builds.earlier(app("new", prune=False), pinned).spec.prune is False
