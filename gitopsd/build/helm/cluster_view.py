"""The cluster as helm sees it: its real version and APIs, the chart's own CRDs, and what `lookup` asks for."""

import re
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import unquote

import orjson

from gitopsd.build.helm.loopback import Reply
from gitopsd.build.helm.values import secrets_in
from gitopsd.build.recipe import Rendering
from gitopsd.core.masking import secret_values
from gitopsd.core.objects.identity import Json, dig

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_NAME = r"(?!\.\.?(?:/|$))(?:[^/%]|%(?!2[5EFef]))+"
# Leaves no room for a subresource, such as a Pod's log or a Service's proxy.
_PATH = re.compile(
    r"(?P<root>/api/v1|/apis/[a-z0-9][-a-z0-9.]*/[a-z0-9][-a-z0-9]*)"
    rf"(?:(?:/namespaces/(?P<namespace>{_NAME}))?/(?P<plural>[a-z0-9][-a-z0-9]*)(?:/(?P<name>{_NAME}))?)?"
)
_NOT_FOUND = Reply(404, b'{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"NotFound","code":404}')


class ClusterView:
    def __init__(self, rendering: Rendering) -> None:
        self._rendering = rendering
        self._capabilities = rendering.inputs.capabilities()
        self._coming: defaultdict[str, dict[str, Json]] = defaultdict(dict)
        self.secrets: set[str] = set()
        """The values of the Secrets that were looked up."""
        self.failure: Exception | None = None
        """To be raised in the build's own thread."""

    def expect(self, definitions: Iterable[Json]) -> bool:
        """Shows these CRDs as installed, as they are when `helm install` renders. Returns whether any was new."""
        added = False
        for spec in definitions:
            kind, plural = str(dig(spec, "names", "kind")), str(dig(spec, "names", "plural"))
            versions = spec.get("versions")
            for version in versions if isinstance(versions, list) else ():
                api_version = f"{spec.get('group')}/{dig(version, 'name')}"
                is_known = f"{api_version}/{kind}" in self._capabilities.api_versions
                if dig(version, "served") and not is_known and plural not in self._coming[api_version]:
                    resource = {"name": plural, "kind": kind, "namespaced": spec.get("scope") != "Cluster"}
                    self._coming[api_version][plural], added = resource, True
        return added

    def answer(self, path: str) -> Reply:
        try:
            if path == "/version":
                return self._version()
            if path in ("/api", "/apis"):
                return self._groups(core=path == "/api")
            match = _PATH.fullmatch(path)
            if match is None:
                return _NOT_FOUND
            return self._lookup(match) if match["plural"] else self._resources(match["root"])
        except Exception as error:
            self.failure = error
            return Reply(400, b"{}")

    def _version(self) -> Reply:
        version = self._capabilities.kube_version
        major, minor, *_ = *re.findall("[0-9]+", version), "", ""
        return Reply(200, orjson.dumps({"gitVersion": version, "major": major, "minor": minor}))

    def _groups(self, *, core: bool) -> Reply:
        """From what is known already, so that it costs the cluster no request. helm reads only the kinds."""
        coming = (f"{version}/{item['kind']}" for version, items in self._coming.items() for item in items.values())
        groups: defaultdict[str, defaultdict[str, list[Json]]] = defaultdict(lambda: defaultdict(list))
        for api in (*self._capabilities.api_versions, *coming):
            group, version, *kinds = ["", *api.split("/")] if api.split("/")[0] == "v1" else api.split("/")
            groups[group][version] += (
                {"resource": kind.lower(), "responseKind": {"group": group, "version": version, "kind": kind}}
                for kind in kinds
            )
        items = [
            {"metadata": {"name": name}, "versions": [{"version": v, "resources": r} for v, r in versions.items()]}
            for name, versions in groups.items()
            if core == (not name)
        ]
        listing = {"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "items": items}
        return Reply(200, orjson.dumps(listing), _AGGREGATED)

    def _resources(self, root: str) -> Reply:
        reply, api_version = self._read(root), _api_version(root)
        coming = self._coming.get(api_version)
        if not coming or reply.status not in (200, 404):
            return reply
        resources = [*(orjson.loads(reply.body).get("resources") or ()), *coming.values()]
        return Reply(
            200, orjson.dumps({"kind": "APIResourceList", "groupVersion": api_version, "resources": resources})
        )

    def _lookup(self, match: re.Match[str]) -> Reply:
        resources = orjson.loads(self._resources(match["root"]).body).get("resources") or ()
        kind = next((item["kind"] for item in resources if item["name"] == match["plural"]), None)
        if kind is None:
            return _NOT_FOUND
        api_version = _api_version(match["root"])
        namespace, name = unquote(match["namespace"] or ""), unquote(match["name"] or "")
        reply = self._read(match[0]) if self._rendering.lookups else _NOT_FOUND
        if self._rendering.lookups and reply.status in (200, 404):
            body = orjson.loads(reply.body) if reply.status == 200 else None
            items = [] if body is None else [body] if name else body.get("items") or []
            found = [{"apiVersion": api_version, "kind": kind, **item} for item in items]
            self._rendering.inputs.looked_up(api_version, kind, namespace, name, found)
            self.secrets.update(secrets_in([value for item in found for value in secret_values(item)]))
        if reply.status == 404 and not name:
            return Reply(200, orjson.dumps({"apiVersion": api_version, "kind": f"{kind}List", "items": []}))
        return reply

    def _read(self, path: str) -> Reply:
        """Once for a build, or a change between two renders would pass for randomness."""
        memo, key = self._rendering.memo, (ClusterView, path)
        if key not in memo:
            reply = Reply(*self._rendering.inputs.read_cluster(path, {}, "application/json"))
            memo[key] = _NOT_FOUND if reply.status == 404 else reply
        known: Reply = memo[key]
        return known


def _api_version(root: str) -> str:
    return root.split("/", 2)[2]
