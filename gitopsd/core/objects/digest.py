"""Keyed digests, so that what we store cannot be used to guess a Secret."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import orjson


@dataclass(frozen=True)
class Digester:
    key: bytes = field(default=b"", repr=False)

    def of_bytes(self, data: bytes) -> str:
        return hashlib.blake2b(data, key=self.key, digest_size=12).hexdigest()

    def __call__(self, value: Any) -> str:
        return self.of_bytes(orjson.dumps(value, option=orjson.OPT_SORT_KEYS))
