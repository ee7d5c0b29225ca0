"""Keeps the records of a Helm release where Helm does, in its format: one Secret for each revision."""

import base64
import gzip
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import orjson

from gitopsd.core.errors import ClusterError
from gitopsd.core.helm.record import ReleaseRecord, Summary
from gitopsd.core.limits import MAX_BUILD_BYTES, format_size
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.objects.resource import SECRETS
from gitopsd.core.reason import Reason
from gitopsd.kube.client import Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError

MAX_RECORD_BYTES = 2**20
"""What a Secret can hold."""
_STAMP = "gitopsd.dev/revision"
_GZIP = b"\x1f\x8b"


class HelmStorage:
    """Lists the records once, and reads each at most once. It is meant for one build or one reconcile."""

    def __init__(self, client: ClusterClient, namespace: str, name: str) -> None:
        self._client, self.namespace, self.name = client, namespace, name
        self._secrets: dict[int, Json] | None = None
        """The metadata of each."""
        self._read: dict[int, ReleaseRecord | None] = {}

    def summaries(self) -> list[Summary]:
        """Returns them oldest first."""
        return [_summary(number, metadata) for number, metadata in sorted(self._listed().items())]

    def read(self, number: int) -> ReleaseRecord | None:
        """Returns None for a record that is absent or damaged. Helm passes over those too."""
        if number not in self._read and number in self._listed():
            with self._explained("read"):
                secret = self._client.reader.get(SECRETS, self.namespace, self._name_of(number))
            self._read[number] = _decoded(dig(secret, "data", "release"))
        return self._read.get(number)

    def was_read(self, number: int) -> bool:
        return number in self._read

    def check_creation(self, number: int, *, namespace_will_exist: bool) -> None:
        """Raises ClusterError if the server would refuse a new record, whatever that holds."""
        with self._explained("write"):
            try:
                self._client.reader.dry_run_create(SECRETS, self._secret(number, "deployed", "", b"{}"))
            except ApiError as error:
                if not (error.status == 409 or (namespace_will_exist and error.status == 404)):
                    raise

    def write(self, number: int, record: ReleaseRecord, stamp: str) -> Summary:
        """Creates the record, or replaces the one that was listed."""
        secret = self._secret(number, str(dig(record.json, "info", "status")), stamp, self.encoded(record))
        known, now = self._listed().get(number), str(int(time.time()))
        secret["metadata"]["labels"]["modifiedAt" if known else "createdAt"] = now
        with self._explained("write"):
            written = self._store(secret, known)
        self._listed()[number], self._read[number] = written["metadata"], record
        return _summary(number, written["metadata"])

    def amend(self, summary: Summary, **info: str) -> None:
        """Changes fields of a record's `info`, such as its status."""
        record = self.read(summary.number)
        if record is not None and isinstance(known := record.json.get("info"), dict):
            self.write(summary.number, ReleaseRecord(record.json | {"info": known | info}), summary.stamp)

    def delete(self, summaries: Iterable[Summary]) -> None:
        for number in [summary.number for summary in summaries]:
            guard = Guard.of({"metadata": self._listed().pop(number)})
            with self._explained("delete"):
                self._client.writer.delete(SECRETS, self.namespace, self._name_of(number), guard)

    def encoded(self, record: ReleaseRecord) -> bytes:
        encoded = base64.b64encode(gzip.compress(orjson.dumps(record.json), mtime=0))
        if len(encoded) > MAX_RECORD_BYTES:
            limit = format_size(MAX_RECORD_BYTES)
            raise ClusterError(
                f"the record of the Helm release {self.name} would be larger than the {limit} that a Secret can hold; "
                "list needless files in the chart's .helmignore, or use `lifecycle: template`"
            )
        return encoded

    def _store(self, secret: Json, known: Json | None) -> Json:
        try:
            if known is None:
                return self._client.writer.create(SECRETS, secret)
            return self._client.writer.merge(SECRETS, secret, Guard.of({"metadata": known}))
        except ApiError as error:
            # A write whose reply was lost is refused when it is sent again.
            live = (
                self._client.reader.get(SECRETS, self.namespace, secret["metadata"]["name"])
                if error.was_resent
                else None
            )
            if live is None or live.get("data") != secret["data"]:
                raise
            return live

    def _listed(self) -> dict[int, Json]:
        if self._secrets is None:
            selector, prefix = f"owner=helm,name={self.name}", self._name_of("")
            with self._explained("list"):
                items = list(self._client.reader.items(SECRETS, self.namespace, selector, metadata_only=True))
            by_suffix = {item["metadata"]["name"].removeprefix(prefix): item["metadata"] for item in items}
            self._secrets = {int(suffix): metadata for suffix, metadata in by_suffix.items() if suffix.isdecimal()}
        return self._secrets

    def _name_of(self, number: int | str) -> str:
        return f"sh.helm.release.v1.{self.name}.v{number}"

    def _secret(self, number: int, status: str, stamp: str, encoded: bytes) -> Json:
        labels = {"name": self.name, "owner": "helm", "status": status, "version": str(number)}
        metadata: Json = {"name": self._name_of(number), "namespace": self.namespace, "labels": labels}
        if stamp:
            metadata["annotations"] = {_STAMP: stamp}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "helm.sh/release.v1"}
        return secret | {"data": {"release": base64.b64encode(encoded).decode()}}

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            what = f"the records of the Helm release {self.name}, which are Secrets in the namespace {self.namespace}"
            reason = Reason.FORBIDDEN if error.status == 403 else error.reason
            raise ClusterError(f"cannot {verb} {what}: {error.message}", reason=reason) from None


def _summary(number: int, metadata: Json) -> Summary:
    status, stamp = dig(metadata, "labels", "status"), dig(metadata, "annotations", _STAMP)
    return Summary(number, status or "", metadata["uid"], stamp or "")


def _decoded(data: str | None) -> ReleaseRecord | None:
    try:
        content = base64.b64decode(base64.b64decode(data or ""))
        if content.startswith(_GZIP):
            content = zlib.decompressobj(wbits=31).decompress(content, 2 * MAX_BUILD_BYTES)
        record = orjson.loads(content)
    except (ValueError, zlib.error):
        return None
    return ReleaseRecord(record) if isinstance(record, dict) else None
