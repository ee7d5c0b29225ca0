"""The clouds' real SDKs, against stand-ins. Only a process with no network may let them look for an identity."""

import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gitopsd.core.errors import SourceError
from gitopsd.source import cloud

UNSHARE = ["unshare", "--map-root-user", "--net", "--mount"]


@pytest.fixture
def without_sdks(monkeypatch):
    for name in ("botocore", "botocore.config", "botocore.exceptions", "azure.identity", "google.auth"):
        monkeypatch.setitem(sys.modules, name, None)


def test_each_cloud_logs_in_with_the_pods_identity_and_keeps_the_login(tmp_path):
    if subprocess.run(" ".join([*UNSHARE, "true"]), shell=True, capture_output=True).returncode:
        pytest.skip("needs a network namespace")
    finished = subprocess.run(
        [*UNSHARE, sys.executable, "-m", "tests.source.cloud_stand_ins", tmp_path],
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert finished.returncode == 0, finished.stderr
    seen = json.loads(finished.stdout)

    assert (seen["logins"]["aws"], seen["logins"]["gcp"]) == ("AWS:ecr-token", "oauth2accesstoken:pod-token")
    assert seen["logins"]["azure"].startswith("00000000-0000-0000-0000-000000000000:e30.")
    assert (seen["logins again"], seen["requests again"]) == (seen["logins"], seen["requests"])
    assert seen["s3"][0] == "a" and seen["s3"][1].startswith("AWS4-HMAC-SHA256 Credential=ASIAPOD/")
    assert seen["azure"] == seen["gcp"] == ["ab", "Bearer pod-token"]
    assert seen["azure principal"] == seen["gcp account"] == ["ab", "Bearer secret-token"]
    assert seen["devops"][1] == "Bearer pod-token"
    signed = base64.b64decode(seen["codecommit"][1].removeprefix("Basic ")).decode()
    assert re.fullmatch(r"ASIAPOD%t:\d{8}T\d{6}Z[0-9a-f]{64}", signed)
    assert "token" not in finished.stderr


@pytest.mark.parametrize(
    ("provider", "host"),
    [
        ("aws", "123456789012.dkr.ecr.eu-west-1.amazonaws.com.example.com"),
        ("aws", "123456789012.dkr.ecr.s3-us-west-2.amazonaws.com"),
        ("aws", "team.azurecr.io"),
        ("azure", "team.azurecr.io.example.com"),
        ("azure", "team.azurecr.io:8443"),
        ("gcp", "notgcr.io"),
    ],
)
def test_no_other_host_gets_a_clouds_login(without_sdks, provider, host):
    with pytest.raises(SourceError, match="is not that cloud's registry"):
        cloud.registry_login(provider, host, 60)


@pytest.mark.parametrize(
    ("provider", "host"), [("aws", "public.ecr.aws"), ("azure", "team.azurecr.io"), ("gcp", "eu.gcr.io")]
)
def test_a_missing_sdk_is_named(without_sdks, provider, host):
    with pytest.raises(SourceError, match=f"install gitopsd with its extra '{provider}'"):
        cloud.registry_login(provider, host, 60)


def test_a_login_is_renewed_before_it_ends_and_serves_on_while_that_fails(monkeypatch):
    def failing():
        raise RuntimeError("the reply was: hunter2")

    now = [0]
    monkeypatch.setattr(cloud, "time", type("Clock", (), {"time": lambda: now[0]}))
    monkeypatch.setattr(cloud, "_kept", {})
    assert cloud.cached("aws", "key", 60, lambda: ("first", 1000)) == "first"
    now[0] = 800
    assert cloud.cached("aws", "key", 60, failing) == "first"
    assert cloud.cached("aws", "key", 60, lambda: ("second", 2000)) == "second"
    now[0] = 2000
    with pytest.raises(SourceError, match=r"^provider aws gave no login \(RuntimeError\)$"):
        cloud.cached("aws", "key", 60, failing)
