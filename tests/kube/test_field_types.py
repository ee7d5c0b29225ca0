"""Field types do not depend on how the kubernetes package's source is written."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("change", ["_sources = dict", "_TABLE = re.compile('(no) (match)')"])
def test_a_model_is_imported_if_its_source_cannot_be_read(change):
    # In a process of its own, which gives the models' memory back.
    program = f"""
import re
from gitopsd.kube import field_types
field_types.{change}
assert field_types.field_type("v1", "Service", ["spec", "ports", 0, "nodePort"]) == "integer"
assert field_types.field_type("v1", "Unknown", ["spec"]) is None
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
