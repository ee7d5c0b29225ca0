"""A text at the very end of a file is the same as under Flux, so that a takeover changes no ConfigMap."""

import pytest

from tests.flux.test_kustomization_builds import Both


@pytest.mark.parametrize("more", [{}, {"app/kustomization.yaml": "resources: [a.yaml]"}])
def test_a_file_with_no_final_newline_gives_its_last_text_none(more, tools, tmp_path):
    tools.need("flux", "kustomize")
    files = {"app/a.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  text: |\n    one\n    two"}
    assert Both(tmp_path).agree(files | more)["a"]["data"] == {"text": "one\ntwo"}
