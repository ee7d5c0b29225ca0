"""The names in an OCI registry. The checks raise ValueError, and never quote a URL, which may hold a token."""

import hashlib
import ipaddress
import re
from collections.abc import Iterable

from gitopsd.core.syntax import go_regex
from gitopsd.core.syntax.semver import newest

CHART_LAYER = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
ORIGIN_REVISION = "org.opencontainers.image.revision"

_URL = re.compile(r"oci://(?:\[[0-9A-Fa-f:]+\]|[A-Za-z0-9][\w.-]*)(?::(?P<port>[0-9]{1,5}))?/(?P<name>.*)", re.ASCII)
_NAME = re.compile(r"[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*")
_PRIVATE_NETWORKS = tuple(map(ipaddress.ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")))
_MAX_LENGTH = 512


def validate_oci_url(url: str) -> str:
    """Returns the URL less the white space around it, and any slash at its end."""
    url = url.strip().rstrip("/")
    match = _URL.fullmatch(url) if len(url) <= _MAX_LENGTH else None
    if match is None or int(match["port"] or 0) > 65535:
        raise ValueError("an OCI URL is like oci://registry.example.com/team/fleet; a login goes in secretRef")
    if re.search("[:@]", match["name"]):
        raise ValueError("an OCI URL takes no tag or digest; give it in `ref`")
    if not _NAME.fullmatch(match["name"]):
        raise ValueError("the path of an OCI URL has only lower-case letters, digits, '.', '_', '-' and '/'")
    return url


def host_of(url: str) -> str:
    """Returns the host of an oci:// URL, with its port if it has one."""
    return url.removeprefix("oci://").partition("/")[0]


def is_tag(text: str) -> bool:
    return re.fullmatch(r"\w[\w.-]{0,127}", text, re.ASCII) is not None


def is_nearby(host: str) -> bool:
    """Whether Flux speaks plain HTTP to this host without being told to: a private address, or a .local name."""
    name = host.partition(":")[0]
    try:
        return any(ipaddress.ip_address(name) in network for network in _PRIVATE_NETWORKS)
    except ValueError:
        return name.endswith((".local", ".localhost"))


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def is_digest(text: str) -> bool:
    return re.fullmatch(r"sha256:[0-9a-f]{64}", text) is not None


def newest_tag(tags: Iterable[str], constraint: str, pattern: str, media_type: str) -> str | None:
    """Chooses as Flux does, among the tags that match `pattern` and have three numbers.

    Helm writes the + of a chart's version as _, which counts only where `media_type` selects a chart.
    """
    search, is_chart = go_regex.compiled(pattern).search, media_type == CHART_LAYER
    wanted = (tag for tag in tags if is_tag(tag) and tag.count(".") >= 2 and search(tag))
    versions = {tag.replace("_", "+") if is_chart else tag: tag for tag in wanted}
    return versions.get(newest(versions, constraint) or "")
