"""What the tests of archives and OCI artifacts share."""

import gzip
import tarfile

import pytest

from gitopsd.core.errors import SourceError
from gitopsd.core.spec.common import Provenance
from gitopsd.core.spec.source import Source
from gitopsd.source.driver import open_driver
from tests.support.registry import FLUX_LAYER


class Drivers:
    """Opens drivers that share a cache. `secrets` and `accounts` stand for the cluster's."""

    def __init__(self, cache):
        self.cache, self.secrets, self.accounts = cache, {}, {}

    def __call__(self, url, provenance=None, name="fleet", **spec):
        document = {"apiVersion": "gitopsd.dev/v1", "kind": "Source", "metadata": {"name": name, "namespace": "ops"}}
        source = Source.model_validate(document | {"spec": {"url": url, **spec}}).coming_from(
            provenance or Provenance()
        )
        return open_driver(
            source, self.cache, lambda _, name, __: self.secrets.get(name), lambda _, name, __: self.accounts.get(name)
        )


def member(name, content=b"", **fields):
    header = tarfile.TarInfo(name)
    header.size = len(content)
    for field, value in fields.items():
        setattr(header, field, value)
    return header.tobuf(tarfile.PAX_FORMAT) + content + bytes(-len(content) % 512)


def zipped(*members):
    return gzip.compress(b"".join(members) + bytes(1024), 1)


def layer(text, media_type=FLUX_LAYER):
    return media_type, zipped(member("a", text.encode()))


def refusal(action, *arguments):
    with pytest.raises(SourceError) as raised:
        action(*arguments)
    return raised.value
