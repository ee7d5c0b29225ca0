"""The same sources under Flux's real controllers and under our drivers give the same files and revisions."""

import io
import urllib.request

import pytest

from gitopsd.config.flux.in_place import InPlace
from gitopsd.config.flux.installation import Flags
from gitopsd.config.resources import Declared
from gitopsd.core.objects.flux import document_name
from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.source import Source
from gitopsd.daemon.flux.status.source import revision_of
from gitopsd.runtime.services import connect
from gitopsd.runtime.sources import Sources
from gitopsd.source.archive import read_archive
from tests.source.test_composed import FILES, archive, copy, files_of
from tests.support import flux_controllers
from tests.support.object_store import KEYS, ObjectStore

NAMES = ("source-controller", "source-watcher")
MISSING = flux_controllers.why_missing(NAMES)
COPIES = [
    [copy("**")],
    [copy("")],
    [copy("apps/web/**", "x/")],
    [copy("apps/web/", "web/")],
    [copy("apps/*/*.yaml", "x")],
    [copy("apps/*/**", "x")],
    [copy("**/*.yaml")],
    [copy("apps/[d-v]?/**")],
    [copy("top.yaml", "renamed.yaml"), copy("top.yaml", "in/")],
    [copy("apps/db/**", "x"), copy("top.yaml", "x"), copy("apps/web/a.yaml", "x/b.yaml")],
    [copy("apps/**", exclude=["*.md", "**/test/**"])],
    [copy("apps", exclude=["db", "{notes,README}.md"])],
    [copy("charts/two.tar.gz", "x", strategy="Extract")],
    [copy("charts/**", strategy="Extract")],
    [copy("values/base.yaml", "values.yaml"), copy("values/prod.yaml", "values.yaml", strategy="Merge")],
    [copy("values/base.yaml", "values/prod.yaml"), copy("values", strategy="Merge")],
]


@pytest.mark.skipif(bool(MISSING), reason=MISSING)
def test_each_source_has_the_files_and_the_revision_that_flux_gives_it(flux, tools, tmp_path):
    (flux.repo.path / "link.yaml").symlink_to("top.yaml")
    archives = {"charts/x/one.tgz": archive({"one/Chart.yaml": "1"}), "charts/two.tar.gz": archive({"two.yaml": "2"})}
    extras = dict.fromkeys((".gitignore", ".github/ci.yaml", "apps/.sops.yaml", "apps/logo.png", "apps-old/c"), "")
    extras["values/prod.yaml"] = FILES["values/prod.yaml"] + "size: ${SIZE}\nnone: null\non: 'on'\n"
    extras |= {"demo/Chart.yaml": "{apiVersion: v2, name: shop, version: 1.2.3}", "demo/templates/a.yaml": "a: 1"}
    first = flux.repo.commit(FILES | archives | extras)
    flux.repo.git("tag", "--annotate", "--message=First", "v1.0.0")
    flux.repo.commit({"apps/web/.sourceignore": "test/\n"})
    flux.repo.git("tag", "v1.1")
    tagged = {"ref": {"tag": "v1.0.0"}}
    includes = [
        {"repository": {"name": "plain"}},
        {"repository": {"name": "fleet"}, "fromPath": "apps/web", "toPath": "./deep/er"},
        {"repository": {"name": "plain"}, "fromPath": "top.yaml", "toPath": "apps/db/b.yaml"},
    ]
    repositories = {
        "fleet": {},
        "plain": tagged,
        "whole": tagged | {"ignore": "*.md"},
        "part": {"ignore": "/*\n!/apps/web/\n!.gitignore"},
        "sparse": tagged | {"sparseCheckout": ["./apps", "values/"]},
        "including": tagged | {"include": includes},
        "range": {"ref": {"semver": "1.x"}},
        "both": {"ref": {"semver": "1.0.x", "tag": "v1.1"}},
        "named": {"ref": {"name": "refs/heads/main"}},
        "peeled": {"ref": {"name": "refs/tags/v1.0.0^{}"}},
        "pinned": {"ref": {"commit": first}},
        "pinned-in": {"ref": {"commit": first, "branch": "main"}},
    }
    artifacts = [{"name": f"made-{n}", "revision": "@repo", "copy": copies} for n, copies in enumerate(COPIES)]
    inputs = [{"alias": "repo", "kind": "GitRepository", "name": "whole"}]
    inputs += [{"alias": "chart", "kind": "HelmChart", "name": "demo"}]
    artifacts += [{"name": "of-chart", "revision": "@chart", "copy": [copy("shop/templates", alias="chart")]}]
    with (
        ObjectStore(tmp_path / "minio", tools) as store,
        flux_controllers.FluxControllers(flux.cluster.kubeconfig, tmp_path, NAMES),
    ):
        bucket = {"bucketName": store.new_bucket(FILES | extras | {".sourceignore": "*.md"}), "endpoint": store.host}
        bucket |= {"insecure": True, "prefix": "apps", "ignore": "db/", "secretRef": {"name": "keys"}}
        metadata = {"name": "keys", "namespace": flux.namespace}
        flux.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": KEYS})
        resources = [flux.repository(name, **spec) for name, spec in repositories.items()]
        resources += [
            flux.resource("HelmChart", "demo", chart="./demo", sourceRef={"kind": "GitRepository", "name": "whole"})
        ]
        resources += [flux.resource("Bucket", "files", **bucket)]
        resources += [flux.resource("ArtifactGenerator", "split", sources=inputs, artifacts=artifacts)]
        flux.apply(*resources)
        live = {(one["kind"], Key(flux.namespace, one["metadata"]["name"])): one for one in resources}
        declared = {name: Declared.of(flux.ready(name[0], name[1].name)) for name in live}
        entries = InPlace().listing(declared, Flags()).entries
        configured = {key: one.document for (_, key), one in entries.items() if isinstance(one.document, Source)}
        sources = Sources(tmp_path / "cache", connect(flux.installation.settings()), lambda: configured)
        flux.installation.running.callback(sources.keep_only, ())

        names = [name for name in live if name[0] in ("GitRepository", "Bucket")]
        names += [("ExternalArtifact", Key(flux.namespace, one["name"])) for one in artifacts]
        ours, theirs = set(), set()
        for kind, key in names:
            stored, source = flux.ready(kind, key.name)["status"]["artifact"], configured[document_name(kind, key)[1]]
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(stored["url"]) as reply:
                packed = dict(read_archive(io.BytesIO(reply.read())))
            files = {path: content.decode(errors="replace") for path, content in packed.items() if content is not None}
            if kind == "Bucket":
                del files[".sourceignore"]  # Flux leaves it where it downloaded it.
            artifact = sources.current(source)
            revision = revision_of(sources, source, artifact.revision.id)
            theirs |= {(key.name, *fact) for fact in [("at", stored["revision"]), *files.items()]}
            ours |= {(key.name, *fact) for fact in [("at", revision), *files_of(artifact).items()]}
    assert ours == theirs, f"only ours: {sorted(ours - theirs)}\nonly theirs: {sorted(theirs - ours)}"
