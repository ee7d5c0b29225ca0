import os

import pytest

from gitopsd.kube.client import Reader
from gitopsd.kube.connection import Connection
from gitopsd.kube.context import Context
from gitopsd.kube.transport import Transport


def reader_for(kubeconfig):
    return Reader(Transport(Connection(str(kubeconfig), None, 2)), Context())


@pytest.fixture(autouse=True)
def _no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
