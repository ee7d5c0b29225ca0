import json
import subprocess

import pytest

from gitopsd.core.syntax.semver import check_range, newest
from tests.support.repo import write_files

VERSIONS = [
    *("0.0.0", "0.0.3", "0.0.4", "0.1.0", "0.2.3", "0.2.9", "0.3.0", "1", "1.2", "v1.2.3", "1.2.3+build", "1.2.4"),
    *("1.3.0", "1.10.0", "2.0.0", "1.2.3-rc.1", "1.2.3-rc.10", "1.2.4-alpha", "1.3.0-0", "2.0.0-beta", "2026.01.05"),
]
OPERATORS = ["", "=", "!=", ">", "<", ">=", "=>", "<=", "=<", "~", "~>", "^", ">= "]
BOUNDS = ["0", "0.0", "0.0.0", "0.0.3", "0.2", "0.2.3", "1", "1.x", "1.2", "1.2.*", "v1.2.3", "1.2.3-rc.2", "1.x-0"]
RANGES = [
    *(operator + bound for operator in OPERATORS for bound in BOUNDS),
    *("*", "x", "*-0", ">=*", "~*", "1.2 - 1.3", "0.2.3 - 1.2.3 || 2.x", ">=1.2, <2", ">=1.2.0-0 <2.0.0"),
    *(">1 || <0.1", "^1.2.3-0 || 2.x", ">=1.0.0 !=1.2.4", "1.x.3"),
]


def test_ranges_admit_what_helm_admits(tools, tmp_path):
    template = """
        {{- $admitted := dict }}
        {{- range $range := .Values.ranges }}{{ $found := list }}
        {{- range $.Values.versions }}{{ if semverCompare $range . }}{{ $found = append $found . }}{{ end }}{{ end }}
        {{- $_ := set $admitted $range $found }}{{ end }}
        {{- toJson $admitted }}"""
    chart = {
        "Chart.yaml": {"apiVersion": "v2", "name": "ranges", "version": "1.0.0"},
        "values.yaml": {"ranges": RANGES, "versions": VERSIONS},
        "templates/answers.yaml": template,
    }
    write_files(tmp_path, chart)
    output = subprocess.check_output([tools.need("helm")["helm"], "template", tmp_path], text=True)
    by_helm = json.loads(output[output.index("{") :])
    differences = {
        text: differing
        for text in RANGES
        if (differing := {version for version in VERSIONS if newest([version], text)} ^ set(by_helm[text]))
    }
    assert differences == {}


def test_the_highest_version_wins_and_other_names_are_passed_over():
    tags = ["latest", "v1.9.0", "v1.10.0", "v1.11.0-rc.1", "1.x", "release-3.0.0", "v2.0.0"]
    assert [newest(tags, text) for text in ("1.x", "^1.0.0-0", "3.x")] == ["v1.10.0", "v1.11.0-rc.1", None]


@pytest.mark.parametrize("text", ["", "latest", "1.2.3.4", ">=", "1.x ||", "1,", ">=1<2", "1 - ", "1" * 600])
def test_a_malformed_range_is_refused(text):
    with pytest.raises(ValueError, match="version range"):
        check_range(text)
