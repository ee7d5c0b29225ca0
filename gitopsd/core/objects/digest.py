"""Keyed digests, so that what we store cannot be used to guess a Secret."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, NewType

import orjson

# The stored digests are all text, so each has a type that keeps it from being compared with another.
# docs/architecture.md says what each covers.
RenderKey = NewType("RenderKey", str)
ContentDigest = NewType("ContentDigest", str)
DeploymentDigest = NewType("DeploymentDigest", str)
DeploymentAndPolicyDigest = NewType("DeploymentAndPolicyDigest", str)
PolicyDigest = NewType("PolicyDigest", str)
LiveDigest = NewType("LiveDigest", str)


def content_of(key: str) -> ContentDigest:
    """The first part of a render key. It leaves out our version, so that an upgrade is no new revision."""
    return ContentDigest(key.partition(".")[0])


@dataclass(frozen=True)
class Digester:
    key: bytes = field(default=b"", repr=False)

    def of_bytes(self, data: bytes) -> str:
        return hashlib.blake2b(data, key=self.key, digest_size=12).hexdigest()

    def __call__(self, value: Any) -> str:
        return self.of_bytes(orjson.dumps(value, option=orjson.OPT_SORT_KEYS))
