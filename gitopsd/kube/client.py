"""The verbs of the Kubernetes API, split into a Reader and a Writer so that code which must not write cannot."""

import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from gitopsd.core.limits import MAX_BUILD_BYTES, MIB
from gitopsd.core.masking import Mask
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.identity import FIELD_MANAGER, Json
from gitopsd.core.objects.resource import Resource
from gitopsd.core.syntax.pointer import escape
from gitopsd.kube.capped_reply import ReplyTooLargeError
from gitopsd.kube.context import Context
from gitopsd.kube.errors import ApiError
from gitopsd.kube.transport import ApiRequest, Transport

_PAGE_SIZE = 500
_PAGE_BYTES = 2 * MIB
"""The size that pages are meant to have. Parsed, one takes about six times as much."""
_MAX_PAGE_BYTES = 2 * _PAGE_BYTES
_APPLY = {"Content-Type": "application/apply-patch+yaml"}
_JSON = {"Content-Type": "application/json"}
_JSON_PATCH = {"Content-Type": "application/json-patch+json"}
_MERGE_PATCH = {"Content-Type": "application/merge-patch+json"}
_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"}
_AS_US = {"fieldManager": FIELD_MANAGER}
_STRICT = {**_AS_US, "fieldValidation": "Strict"}
_FORCED = {**_STRICT, "force": "true"}
_DRY = {"dryRun": "All"}


@dataclass(frozen=True, slots=True)
class Guard:
    """Ties a write to the read that it rests on. The server answers 409 if the object is no longer that one."""

    uid: str
    resource_version: str

    @classmethod
    def of(cls, live: Json) -> "Guard":
        return cls(live["metadata"]["uid"], live["metadata"]["resourceVersion"])


# The guard for an object that must not exist yet. No object has this resourceVersion, and the server ignores the
# version when it creates, so the apply either creates the object or gives 409.
ABSENT = Guard("", "1")


def _guarded(body: Json, guard: Guard) -> Json:
    metadata = {**body["metadata"], "resourceVersion": guard.resource_version}
    if guard.uid:
        metadata["uid"] = guard.uid
    return {**body, "metadata": metadata}


def _is_object(value: Any) -> bool:
    return isinstance(value, dict) and "apiVersion" in value and "kind" in value


def _path(resource: Resource, body: Json) -> str:
    return resource.path(body["metadata"].get("namespace", ""), body["metadata"]["name"])


def _next_limit(items: list[Json], limit: int) -> int:
    """Returns how many items like these fill a page."""
    if not items:
        return limit
    return min(max(_PAGE_BYTES * len(items) // len(orjson.dumps(items)), 1), _PAGE_SIZE)


@dataclass(frozen=True)
class _Client:
    transport: Transport
    ctx: Context
    redact: Callable[[str], str] = str
    """Masks a build's secret values in the server's warnings. Such a value may be in an object of any kind."""

    def _call(self, request: ApiRequest) -> Json:
        def redact(warning: str, reply: Json) -> str:
            return Mask(*filter(_is_object, (request.body, reply))).text(self.redact(warning))

        return self.transport.call(request, self.ctx, redact)

    def _found(self, request: ApiRequest, absent: Container[int] = (404,)) -> Json | None:
        """Like `_call`, but a status in `absent` gives None."""
        try:
            return self._call(request)
        except ApiError as error:
            if error.status in absent:
                return None
            raise


class Reader(_Client):
    """Cannot change the cluster: each of its requests is a read or a dry-run."""

    def document(self, path: str) -> Json | None:
        """Gets a discovery document. It tries only three times, since a group that is down usually stays down."""
        return self._found(ApiRequest("discover", "GET", path, attempts=3))

    def get(self, resource: Resource, namespace: str, name: str) -> Json | None:
        return self._found(ApiRequest("get", "GET", resource.path(namespace, name)))

    def get_if_allowed(self, resource: Resource, namespace: str, name: str) -> Json | None:
        """Returns None also for an object that we may not read."""
        return self._found(ApiRequest("get", "GET", resource.path(namespace, name)), absent=(403, 404))

    def raw(self, path: str, query: Mapping[str, str], accept: str) -> tuple[int, bytes]:
        """Sends any GET and returns the status and the unparsed body. A refusal comes back as a Status object.

        The body is for a build, and raises ReplyTooLargeError if it is more than a build may read.
        """
        try:
            headers = {"Accept": accept}
            request = ApiRequest("get", "GET", path, query, headers=headers, attempts=3, max_bytes=MAX_BUILD_BYTES)
            response = self.transport.fetch(request, self.ctx)
        except ApiError as error:
            if not error.status:
                raise
            status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": error.status}
            reason = {403: "Forbidden", 404: "NotFound"}.get(error.status, "")
            return error.status, orjson.dumps(status | {"reason": reason, "message": error.message})
        return response.status, response.data

    def may_patch(self, group: str, plural: str, namespace: str, name: str) -> bool:
        """Asks the server whether our identity may patch the object. The review stores nothing."""
        attributes = {"verb": "patch", "group": group, "resource": plural, "namespace": namespace, "name": name}
        review = {"kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": attributes}}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        return bool(self._call(ApiRequest("review", "POST", path, _DRY, review, _JSON))["status"].get("allowed"))

    def pages(
        self,
        resource: Resource,
        namespace: str = "",
        selector: str = "",
        *,
        fields: str = "",
        metadata_only: bool = False,
        consistent: bool = True,
    ) -> Iterator[Json]:
        """Yields a list page by page, and fills in each item's apiVersion and kind.

        The server limits a page only by its number of items. So that number follows from the size of the items seen
        so far, and a page that turns out too large is abandoned and asked for again with fewer.

        etcd may be compacted between two pages. A `consistent` list then fails; any other goes on from newer data.
        """
        query = {key: value for key, value in (("labelSelector", selector), ("fieldSelector", fields)) if value}
        path, headers, limit = resource.path(namespace), _METADATA_ONLY if metadata_only else {}, _PAGE_SIZE
        while True:
            # A single object is read whatever its size, and so is the list of a server that ignores limits.
            max_bytes = _MAX_PAGE_BYTES if limit > 1 else MAX_BUILD_BYTES
            limited = {"limit": str(limit), **query}
            try:
                page = self._call(ApiRequest("list", "GET", path, limited, headers=headers, max_bytes=max_bytes))
            except ReplyTooLargeError as error:
                if limit == 1:
                    raise ApiError(ApiStatus(413, error.message)) from None
                limit = max(min(error.objects_begun, limit) // 2, 1)
                continue
            except ApiError as error:
                if consistent or error.api_status.continue_token in ("", query.get("continue")):
                    raise
                query["continue"] = error.api_status.continue_token
                continue
            items = page["items"] = page.get("items") or []
            for item in items:
                item["apiVersion"], item["kind"] = resource.api_version, resource.kind
            if token := page.get("metadata", {}).get("continue"):
                query["continue"] = token
                limit = _next_limit(items, limit)
            yield page
            if not token:
                return

    def list_one(self, resource: Resource, namespace: str, name: str) -> Json | None:
        """Like `get`, but needs the right to list instead."""
        selector = "metadata.name=" + re.sub(r"[\\,=]", r"\\\g<0>", name)
        items = (item for page in self.pages(resource, namespace, fields=selector) for item in page["items"])
        return next((item for item in items if item["metadata"]["name"] == name), None)

    def list_version(self, resource: Resource, namespace: str) -> Json:
        """Returns a list's first page, which is cut short. A watch from its resourceVersion sees all later changes."""
        return self._call(ApiRequest("list", "GET", resource.path(namespace), {"limit": "1"}, headers=_METADATA_ONLY))

    def items(
        self, resource: Resource, namespace: str = "", selector: str = "", *, metadata_only: bool = False
    ) -> Iterator[Json]:
        for page in self.pages(resource, namespace, selector, metadata_only=metadata_only, consistent=False):
            yield from page["items"]

    def dry_run_apply(self, resource: Resource, body: Json, guard: Guard) -> Json:
        return self._call(
            ApiRequest("dry-run", "PATCH", _path(resource, body), _FORCED | _DRY, _guarded(body, guard), _APPLY)
        )

    def dry_run_create(self, resource: Resource, body: Json) -> Json:
        path = resource.path(body["metadata"].get("namespace", ""))
        return self._call(ApiRequest("dry-run", "POST", path, _STRICT | _DRY, body, _JSON))

    def dry_run_replace(self, resource: Resource, live: Json, replacement: Json) -> Json:
        """Shows what the server would store for a whole object. As a patch, it needs only an apply's rights."""
        operations: list[Json] = [{"op": "remove", "path": f"/{escape(key)}"} for key in live if key not in replacement]
        for key, value in _guarded(replacement, Guard.of(live)).items():
            operations.append({"op": "add", "path": f"/{escape(key)}", "value": value})
        return self._call(ApiRequest("dry-run", "PATCH", _path(resource, live), _AS_US | _DRY, operations, _JSON_PATCH))


class Writer(_Client):
    """Changes the cluster. Every write to an existing object takes a Guard, except that of a status."""

    def apply(self, resource: Resource, body: Json, guard: Guard) -> Json:
        """Does a forced server-side apply."""
        return self._call(ApiRequest("apply", "PATCH", _path(resource, body), _FORCED, _guarded(body, guard), _APPLY))

    def apply_as(self, manager: str, resource: Resource, body: Json, guard: Guard) -> Json:
        """Does the same in the name of a controller that we stand in for."""
        query = _FORCED | {"fieldManager": manager}
        return self._call(ApiRequest("apply", "PATCH", _path(resource, body), query, _guarded(body, guard), _APPLY))

    def create(self, resource: Resource, body: Json) -> Json:
        path = resource.path(body["metadata"].get("namespace", ""))
        return self._call(ApiRequest("create", "POST", path, _AS_US, body, _JSON))

    def merge(self, resource: Resource, patch: Json, guard: Guard) -> Json:
        """Sends a JSON merge patch to the object that the patch's metadata names."""
        return self._call(
            ApiRequest("patch", "PATCH", _path(resource, patch), _AS_US, _guarded(patch, guard), _MERGE_PATCH)
        )

    def set_managed_fields(
        self, resource: Resource, namespace: str, name: str, entries: Sequence[Mapping[str, Any]], guard: Guard
    ) -> Json:
        # Replacing the version gives 409 when it is stale; a `test` would give 422, like an invalid object.
        operations = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": guard.resource_version},
            {"op": "replace", "path": "/metadata/uid", "value": guard.uid},
            {"op": "add", "path": "/metadata/managedFields", "value": list(entries) or [{}]},
        ]
        return self._call(ApiRequest("patch", "PATCH", resource.path(namespace, name), _AS_US, operations, _JSON_PATCH))

    def set_status(self, resource: Resource, namespace: str, name: str, uid: str, status: Json) -> Json:
        """Replaces the status of one of our own custom resources. One recreated with another UID gives 422.

        No resourceVersion guards the write, because the status itself says which generation it is about.
        """
        operations = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        path = f"{resource.path(namespace, name)}/status"
        request = ApiRequest("status", "PATCH", path, _AS_US, operations, _JSON_PATCH)
        return self.transport.call(request, self.ctx, lambda warning, _: warning)

    def apply_status_as(self, manager: str, resource: Resource, body: Json, guard: Guard) -> Json:
        """Is like `apply_as`, for the status."""
        path, query = f"{_path(resource, body)}/status", _FORCED | {"fieldManager": manager}
        return self._call(ApiRequest("status", "PATCH", path, query, _guarded(body, guard), _APPLY))

    def delete(
        self, resource: Resource, namespace: str, name: str, guard: Guard, propagation: str = "background"
    ) -> Json | None:
        """Returns the object if it is still terminating, and None if it is gone."""
        # The options go in the body, which is where the server reads them.
        options = {
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "propagationPolicy": propagation.capitalize(),
            "preconditions": {"uid": guard.uid, "resourceVersion": guard.resource_version},
        }
        reply = self._found(ApiRequest("delete", "DELETE", resource.path(namespace, name), {}, options, _JSON))
        return reply if reply and reply.get("metadata", {}).get("deletionTimestamp") else None
