"""Tells the oracle what the server has carried out for the daemons, as their proxies see it."""

import contextlib

from gitopsd.sandbox.client import RefusedError
from tests.model.catalogue import owner_of
from tests.model.releases import HOLDERS, MEMBERS, RELEASED_APPS, schema_of, version_of
from tests.model.replicas import is_for_the_lease


class Witness:
    def __init__(self, world):
        self._world, self._oracle = world, world.oracle
        self._about_to_go, self._writes = {}, []

    def writes(self):
        """Those attempted since the last call."""
        writes, self._writes = self._writes, []
        return writes

    def before(self, request):
        world = self._world
        if request.is_write and not is_for_the_lease(request):
            self._writes.append(f"{request.method} {request.path}")
        if request.is_write and request.method == "DELETE" and f"/{world.namespace}/" in request.path:
            with contextlib.suppress(RefusedError):
                self._about_to_go[request] = world.cluster.request("GET", request.path)
        if request.method == "GET" and request.path.endswith(f"/{world.group}/v1/gadgets") and not request.is_watch:
            self._oracle.foreign.listed(for_a_person=world.is_asking)

    def after(self, request, response):
        world, gone = self._world, self._about_to_go.pop(request, None)
        if not request.is_write or response.status >= 300 or "/events" in request.path:
            return
        if gone:
            self._oracle.manifests.deleted(gone)
            world.note(f"  the daemon deleted {gone['metadata']['name']} of {owner_of(gone)}")
        elif "/customresourcedefinitions" in request.path:
            schema = None if request.method == "DELETE" else schema_of(response.json())
            self._oracle.foreign.redefined(schema)
            world.note(f"  the daemon gave the CRD the schema {schema}")
        elif f"/{world.release_namespace}/" in request.path:
            self._released(request, response)

    def _released(self, request, response):
        if request.method == "DELETE":
            plural, name = request.path.split("/")[-2:]
            if name in MEMBERS:
                self._oracle.fleet.deleted(name)
            elif name in HOLDERS:
                self._oracle.generated.deleted(name)
            self._world.note(f"  the daemon deleted {plural}/{name}")
            return
        obj = response.json()
        if obj["metadata"]["name"] in HOLDERS:
            self._oracle.generated.written(obj)
        if (app := owner_of(obj)) in RELEASED_APPS:
            self._oracle.revisions.written(app, obj, is_new=response.status == 201)
            self._world.note(f"  the daemon wrote {obj['kind']}/{obj['metadata']['name']} of release {version_of(obj)}")
