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


@dataclass(frozen=True)
class Digester:
    key: bytes = field(default=b"", repr=False)

    def of_bytes(self, data: bytes) -> str:
        return hashlib.blake2b(data, key=self.key, digest_size=12).hexdigest()

    def __call__(self, value: Any) -> str:
        return self.of_bytes(orjson.dumps(value, option=orjson.OPT_SORT_KEYS))
