import json
import subprocess

import pytest


@pytest.fixture
def kubectl_reads(tools):
    """The `value` field of each object in a file, as the real kubectl reads it with no cluster."""

    def read(text):
        command = ["kubectl", "label", "--local", "-f", "-", "a=b", "-o", "json"]
        finished = subprocess.run(command, input=text.encode(), capture_output=True, timeout=60)
        assert finished.returncode == 0, finished.stderr
        rest, values = finished.stdout.decode(), []
        while rest := rest.lstrip():
            obj, end = json.JSONDecoder().raw_decode(rest)
            values.append(obj["value"])
            rest = rest[end:]
        return values

    return read
