"""The proxy variables mean what they mean to kubectl and helm."""

import json
import subprocess
import sys

import pytest

from gitopsd.core.syntax.proxy_variables import for_git, proxy_for
from tests.support import proxy_peers

PROXY = "http://127.0.0.1:3128"


def exempting(entries):
    return {"HTTPS_PROXY": PROXY, "HTTP_PROXY": PROXY, "NO_PROXY": entries}


CASES = [
    ("https://git.corp.example", exempting("*.corp.example"), False),
    ("https://corp.example", exempting("*.corp.example,.corp.example,orp.example,*corp.example"), True),
    ("https://a.b.corp.example", exempting("other.example , .CORP.example"), False),
    ("https://git.corp.example", exempting("corp.example"), False),
    ("https://corp.example", exempting("corp.example:443"), False),
    ("https://corp.example:8443", exempting("corp.example:443,:8443,a.example corp.example"), True),
    ("http://git.corp.example", exempting("*.corp.example:80"), False),
    ("https://corp.example", exempting("other.example,*"), False),
    ("https://xn--bcher-kva.example", exempting("bücher.example"), False),
    ("https://192.0.2.7:6443", exempting("192.0.2.1/24"), False),
    ("https://192.0.2.7", exempting("192.0.2.128/25,.2.7,192.0.2.*,192.0.2.7:80,192.0.2.0/255.255.255.0,::/0"), True),
    ("https://192.0.2.7", exempting("192.0.2.7:443"), False),
    ("https://[2001:db8::1]", exempting("2001:db8::/32"), False),
    ("https://[2001:db8::1]", exempting("[2001:db8:0::1]:443"), False),
    ("https://[2001:db8::1]", exempting("2001:DB8::1"), False),
    ("https://localhost:1", exempting(""), False),
    ("https://127.1.2.3:1", exempting(""), False),
    ("https://corp.example", {"https_proxy": "127.0.0.1:3128", "HTTPS_PROXY": ""}, True),
    ("https://corp.example", {"https_proxy": "127.0.0.1:1", **exempting("other.example"), "no_proxy": "*"}, True),
    ("https://corp.example", {"HTTP_PROXY": PROXY, "ALL_PROXY": PROXY}, False),
]


@pytest.mark.parametrize(("url", "variables", "is_proxied"), CASES)
def test_the_variables_decide_the_way(url, variables, is_proxied):
    assert proxy_for(url, variables) == (PROXY if is_proxied else None)


def test_kubectl_and_helm_decide_the_same(tools, tmp_path):
    isolated = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("it needs a network namespace, so that no direct connection can leave the machine")
    tools.need("helm")
    cases = json.dumps([case[:2] for case in CASES])
    command = [*isolated, sys.executable, "-I", proxy_peers.__file__]
    answers = json.loads(subprocess.run(command, input=cases, text=True, capture_output=True, cwd=tmp_path).stdout)
    assert answers == [{"kubectl": is_proxied, "helm": is_proxied} for *_, is_proxied in CASES]


def test_git_is_told_the_decision_and_keeps_the_entries_that_it_understands():
    variables = {"HTTP_PROXY": "proxy.example", "NO_PROXY": "*.corp.example,git.example:8080,192.0.2.0/24"}
    told = for_git("http://corp.example/a.git", variables)
    assert (told["http_proxy"], told["https_proxy"], told["no_proxy"]) == (
        "http://proxy.example:80",
        "",
        "192.0.2.0/24",
    )
    assert for_git("http://git.example:8080/a.git", variables)["no_proxy"] == "corp.example,192.0.2.0/24,git.example"
    assert for_git("git@corp.example:a.git", variables) == for_git("http://corp.example", {"NO_PROXY": "a"}) == {}
