from pathlib import Path

import pytest
import yaml

from gitopsd.core.errors import StateError
from gitopsd.state.flux_flags import NAME, read_arguments, store_arguments

STORED = yaml.safe_load(Path(__file__).with_name("format-1-flux.yaml").read_text())
ARGUMENTS = {
    "kustomize-controller": ("--flux-version=v2.8.8", "--flux-namespace=flux-system", "--no-remote-bases=true")
}


def put(cluster, namespace, **data):
    metadata = STORED["metadata"] | {"namespace": namespace}
    cluster.apply(STORED | {"metadata": metadata, "data": STORED["data"] | data})


def test_format_1_is_written_and_read(home_cluster, cluster, namespace):
    assert read_arguments(home_cluster, namespace) == {}
    store_arguments(home_cluster, namespace, ARGUMENTS)
    written = cluster.get("ConfigMap", NAME, namespace)
    assert (written["data"], written["metadata"]["labels"]) == (STORED["data"], STORED["metadata"]["labels"])
    assert read_arguments(home_cluster, namespace) == ARGUMENTS


def test_damage_is_never_read_as_no_lockdown(home_cluster, cluster, namespace):
    for arguments in ("", "[]", '{"kustomize-controller": "--no-remote-bases"}', '{"kustomize-controller": [null]}'):
        put(cluster, namespace, arguments=arguments)
        with pytest.raises(StateError, match="damaged"):
            read_arguments(home_cluster, namespace)


def test_a_newer_format_is_neither_read_nor_replaced(home_cluster, cluster, namespace):
    put(cluster, namespace, format="2")
    with pytest.raises(StateError, match="format 2"):
        read_arguments(home_cluster, namespace)
    with pytest.raises(StateError, match="format 2"):
        store_arguments(home_cluster, namespace, {})
    assert cluster.get("ConfigMap", NAME, namespace)["data"] == STORED["data"] | {"format": "2"}
