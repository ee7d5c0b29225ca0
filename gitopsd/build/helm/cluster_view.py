"""Shows helm the cluster: its real version and APIs, the chart's own CRDs, and the objects that `lookup` asks for.

helm talks to a GET-only server on loopback that lives for one run, so no credentials for the cluster reach helm or the
disk.
"""

import contextlib
import contextvars
import hmac
import re
import secrets
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import NamedTuple
from urllib.parse import unquote

import orjson

from gitopsd.build.helm.heartbeats import Lookup, Lookups
from gitopsd.build.helm.values import secrets_in
from gitopsd.build.recipe import Rendering
from gitopsd.core.masking import secret_values
from gitopsd.core.objects.heartbeats import without_heartbeats
from gitopsd.core.objects.helm import completed, is_marked
from gitopsd.core.objects.identity import Json, ObjectId, dig
from gitopsd.core.render.inputs import Capabilities

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_NAME = r"(?!\.\.?(?:/|$))(?:[^/%]|%(?!2[5EFef]))+"
# This matches no subresource, such as a Pod's log or a Service's proxy.
_PATH = re.compile(
    r"(?P<root>/api/v1|/apis/[a-z0-9][-a-z0-9.]*/[a-z0-9][-a-z0-9]*)"
    rf"(?:(?:/namespaces/(?P<namespace>{_NAME}))?/(?P<plural>[a-z0-9][-a-z0-9]*)(?:/(?P<name>{_NAME}))?)?"
)


class Reply(NamedTuple):
    status: int
    body: bytes
    content_type: str = "application/json"


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def handle_error(self, request: object, client_address: object) -> None:
        """Stays silent, where the default prints a traceback for a client that hung up."""


@contextlib.contextmanager
def serving(answer: Callable[[str], Reply]) -> Iterator[str]:
    """Serves `answer` on loopback, one request at a time, and yields the URL.

    The URL's path is the password, since helm sends no token without TLS.
    """
    prefix = f"/{secrets.token_hex(16)}"
    lock = threading.Lock()
    context = contextvars.copy_context()

    class Handler(BaseHTTPRequestHandler):
        timeout = 60

        def do_GET(self) -> None:
            reply = Reply(401, b"{}")
            if hmac.compare_digest(self.path[: len(prefix)].encode(), prefix.encode()):
                with lock:
                    reply = context.run(answer, self.path[len(prefix) :].partition("?")[0])
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.content_type)
            self.send_header("Content-Length", str(len(reply.body)))
            self.end_headers()
            self.wfile.write(reply.body)

        def log_message(self, format: str, *args: object) -> None:
            """Stays silent, where the default would print the password."""

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), name="helm-lookups", daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}{prefix}"
        finally:
            server.shutdown()


_NOT_FOUND = Reply(404, b'{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"NotFound","code":404}')


class ClusterView:
    """Answers helm's requests from the build's inputs, and reports each `lookup` to them."""

    def __init__(self, rendering: Rendering, lookups: Lookups, capabilities: Capabilities, release: str = "") -> None:
        """`release` is the name of the Helm release, if the chart is one."""
        self._rendering, self._capabilities, self._release = rendering, capabilities, release
        self._lookups = lookups
        self._coming: defaultdict[str, dict[str, Json]] = defaultdict(dict)
        self.secrets: set[str] = set()
        """The values of the Secrets that were looked up."""
        self.failure: Exception | None = None
        """An error met on the server's thread, which the build's own thread must raise."""

    def expect(self, definitions: Iterable[Json]) -> bool:
        """Shows these CRDs as installed, as they are when `helm install` renders. Returns whether any was new."""
        added = False
        for spec in definitions:
            kind, plural = str(dig(spec, "names", "kind")), str(dig(spec, "names", "plural"))
            versions = spec.get("versions")
            if not isinstance(versions, list):
                continue
            for version in versions:
                api_version = f"{spec.get('group')}/{dig(version, 'name')}"
                is_known = f"{api_version}/{kind}" in self._capabilities.api_versions
                if dig(version, "served") and not is_known and plural not in self._coming[api_version]:
                    resource = {"name": plural, "kind": kind, "namespaced": spec.get("scope") != "Cluster"}
                    self._coming[api_version][plural] = resource
                    added = True
        return added

    def expect_none(self) -> None:
        self._coming.clear()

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
        """Lists the API groups from the known capabilities, with no request. helm reads only the kinds."""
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
        """Lists the resources of one API version, with those of the expected CRDs added."""
        reply, api_version = self._read(root), _api_version(root)
        coming = self._coming.get(api_version)
        if not coming or reply.status not in (200, 404):
            return reply
        resources = [*(orjson.loads(reply.body).get("resources") or ()), *coming.values()]
        listing = {"kind": "APIResourceList", "groupVersion": api_version, "resources": resources}
        return Reply(200, orjson.dumps(listing))

    def _lookup(self, match: re.Match[str]) -> Reply:
        resources = orjson.loads(self._resources(match["root"]).body).get("resources") or ()
        kind = next((item["kind"] for item in resources if item["name"] == match["plural"]), None)
        if kind is None:
            return _NOT_FOUND
        api_version = _api_version(match["root"])
        namespace, name = unquote(match["namespace"] or ""), unquote(match["name"] or "")
        reply = self._read(match[0]) if self._rendering.lookups else _NOT_FOUND
        if self._rendering.lookups and reply.status in (200, 404):
            items: list[Json] = []
            if reply.status == 200 and (body := orjson.loads(reply.body)) is not None:
                items = [body] if name else body.get("items") or []
            found = [{"apiVersion": api_version, "kind": kind, **item} for item in items]
            self._lookups.add(Lookup(api_version, kind, namespace, name, found))
            seen = self._as_the_release_saw(found, kind, namespace, name) if self._release else found
            if self._lookups.hides_heartbeats:
                seen = list(map(without_heartbeats, seen))
            if seen != found:
                found, listing = seen, {"apiVersion": api_version, "kind": f"{kind}List", "items": seen}
                reply = Reply(200, orjson.dumps(seen[0] if name else listing)) if seen else _NOT_FOUND
            self.secrets.update(secrets_in([value for item in found for value in secret_values(item)]))
        if reply.status == 404 and not name:
            return Reply(200, orjson.dumps({"apiVersion": api_version, "kind": f"{kind}List", "items": []}))
        return reply

    def _as_the_release_saw(self, found: list[Json], kind: str, namespace: str, name: str) -> list[Json]:
        """A revision is rendered again for each repair, and must come out as it did at first.

        An install did not see the objects that it went on to make. An upgrade saw its Secrets, even if one is lost now.
        """
        inputs, own_namespace = self._rendering.inputs, self._rendering.app.spec.namespace
        if inputs.position.is_install:
            return [item for item in found if not is_marked(item, self._release, own_namespace)]
        if kind == "Secret" and name and (recorded := inputs.recorded_object(ObjectId("", kind, namespace, name))):
            return [completed(found[0] if found else None, recorded)]
        return found

    def _read(self, path: str) -> Reply:
        """Reads a path once for a whole build, or a change between two renders would look like a random value."""
        read = partial(self._rendering.inputs.read_cluster, path, {}, "application/json")
        status, body = self._rendering.once((ClusterView, path), read)
        return _NOT_FOUND if status == 404 else Reply(status, body)


def _api_version(root: str) -> str:
    return root.split("/", 2)[2]
