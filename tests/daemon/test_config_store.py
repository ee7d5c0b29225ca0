from gitopsd.config.documents import ConfigText, read_configuration
from gitopsd.config.resources import Declared, Listing, read_entry
from gitopsd.core.objects.identity import SHARD_LABEL, Key
from gitopsd.daemon.config.provider import Documents
from gitopsd.daemon.config.store import ConfigStore
from gitopsd.kube.context import Context

FILES = b"""
{apiVersion: gitopsd.dev/v1, kind: Source, metadata: {name: fleet}, spec: {url: /srv/fleet}}
---
apiVersion: gitopsd.dev/v1
kind: AppSet
metadata: {name: teams}
spec:
  generators: [{list: {elements: [{name: generated}]}}]
  template: {metadata: {name: "{{ .name }}"}, spec: {sourceRef: {name: fleet}}}
"""


class Fixed:
    status_sink = None

    def __init__(self, documents):
        self.documents = documents


def files():
    return Fixed(Documents(read_configuration([ConfigText("fleet.yaml", FILES)], "home")))


def resources(name, path=".", **labels):
    name = "App", Key("home", name)
    declared = Declared("uid", 1, "", labels, {}, {"sourceRef": {"name": "fleet"}, "path": path})
    return Fixed(Documents(resources=Listing({name: read_entry(name, declared, is_tenant=False)})))


def names(apps):
    return sorted(key.name for key in apps)


def test_the_earlier_provider_wins_and_a_document_knows_its_origin():
    store = ConfigStore([files(), resources("web", "first"), resources("web", "second")], "")
    app = store.configuration.app_named("web")
    assert app.spec.path == "first"
    assert (app.provenance.group, app.provenance.kind) == ("gitopsd.dev", "App")


def test_only_this_shards_apps_are_published():
    store = ConfigStore([files(), resources("web"), resources("far", **{SHARD_LABEL: "east"})], "east")
    assert (names(store.configuration.apps), names(store.configuration.other_shards)) == (["far"], ["web"])


def test_app_sets_are_expanded_only_for_a_subscriber_who_hears_of_each_refresh():
    store, changes = ConfigStore([files()], ""), []
    store.subscribe(changes.append, lambda _: None, Context())
    store.refresh()
    expanded, unchanged = changes
    assert (names(expanded.before.apps), names(expanded.after.apps)) == ([], ["generated"])
    assert unchanged.before is unchanged.after is store.configuration
    store.unsubscribe()
    assert not store.configuration.apps
    assert len(changes) == 2
