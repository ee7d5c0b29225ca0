"""The remote addresses in a kustomization, and the `allowRemote` globs that allow them.

Errors are ValueErrors. They quote no address, and are worded to follow one: "is remote, and ...".
"""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import parse_qs, unquote

_PORTS = {"https": "443", "http": "80", "ssh": "22", "oci": "443"}
_HOST = r"(?P<host>[\w.*-]+|\[[0-9a-f:.]+\])"
_URL = re.compile(
    rf"(?P<scheme>[a-z]+)://(?:(?P<user>[\w.-]+)@)?{_HOST}(?::(?P<port>\d+|\*))?(?P<path>/.*)?", re.I | re.A
)
_SCP = re.compile(rf"(?P<user>\w[\w.-]*)@{_HOST}[:/](?P<path>.*)", re.I | re.A)
_CREDENTIAL = re.compile(r"token|sig|key|secret|passw|credential|auth|jwt", re.IGNORECASE)
_END_OF_REPOSITORY = re.compile(r"(.*?/_git/[^/]+)(/.*)?|(.*?)//(.*)|(.*?\.git)(/.*)?")
_OWNER_AND_NAME = re.compile(r"(/?[^/]+/[^/]+)(/.*)?")
_FILE = re.compile(r"\.(ya?ml|json)\Z|/(raw|releases)(/|\Z)", re.IGNORECASE)
_FORGES = ("github.com", "gitlab.com", "bitbucket.org")
_NO_CREDENTIALS = "has credentials in it, which would be stored with the App's state"


class RemoteBase(NamedTuple):
    """A directory in a Git repository."""

    url: str
    ref: str
    directory: str


class RemoteFile(NamedTuple):
    url: str


Remote = RemoteBase | RemoteFile


class _Address(NamedTuple):
    scheme: str
    user: str
    host: str
    port: str
    path: str


def displayed(url: str) -> str:
    """Returns the address as it may be shown, without credentials and query."""
    return re.sub(r"(?<=://).*@|^[^/]*:[^/]*@", "", url).partition("?")[0]


def parse_remote(text: str, *, may_be_base: bool) -> Remote:
    """Reads an address in one of kustomize's notations.

    kustomize tries a URL first as a file and then with Git. Here its form decides, and `may_be_base` says whether a
    directory is allowed in its place at all.
    """
    location, _, query = re.sub(r"(?i)\Agit::", "", text).partition("?")
    location = re.sub(r"(?i)\Agithub\.com[/:]", "https://github.com/", location)
    address, options = _checked(location), parse_qs(query, keep_blank_values=True)
    if any(_CREDENTIAL.search(name) for name in options):
        raise ValueError(_NO_CREDENTIALS)
    ref = (options.get("ref") or options.get("version") or [""])[0]
    marked = _END_OF_REPOSITORY.fullmatch(address.path)
    is_git = text.lower().startswith("git::") or marked or ref or address.host in _FORGES
    if address.scheme in ("http", "https") and not (may_be_base and is_git and not _names_file(address, marked)):
        return RemoteFile(text)
    if address.scheme == "oci" or not may_be_base:
        raise ValueError("is not an http:// or https:// address")
    repository, directory = address.path, ""
    if split := marked or _OWNER_AND_NAME.fullmatch(address.path):
        repository, directory, *_ = (*(part for part in split.groups() if part is not None), "")
    return RemoteBase(location.removesuffix(address.path[len(repository) :]), ref, directory.strip("/"))


def _names_file(address: _Address, marked: re.Match[str] | None) -> bool:
    return _FILE.search(address.path if marked is None else address.path.rpartition("/")[2]) is not None


def check_allowed(url: str, globs: Iterable[str], *, inner: str = "") -> None:
    """Raises ValueError unless a glob covers the URL. A glob may also end in `inner`, such as a chart's name."""
    address = _checked(url.partition("?")[0])
    bare = address.path.strip("/")
    paths = {bare, bare.removesuffix(".git")}
    paths |= {f"{path}/{end}".lstrip("/") for path in paths for end in ("", inner)}
    if not any(glob == "*" or _covers(_address(glob), address, paths) for glob in globs):
        raise ValueError("is remote, and kustomize.allowRemote does not cover it")


def validate_glob(glob: str) -> str:
    if glob != "*":
        try:
            host = _address(glob).host
        except ValueError as error:
            raise ValueError(f"the glob {error}") from None
        if host != "*" and "*" in host.removeprefix("*."):
            raise ValueError("in a host, * may only stand for subdomains, as in https://*.example.com/*")
    return glob


def _covers(glob: _Address, address: _Address, paths: set[str]) -> bool:
    """Matches part by part, so that no * reaches from the host into the path."""
    host = address.host.endswith(glob.host[1:]) if glob.host.startswith("*") else glob.host == address.host
    path = re.compile(".*".join(map(re.escape, glob.path.lstrip("/").split("*"))))
    same = glob.scheme == address.scheme and glob.port in ("*", address.port) and glob.user in ("", address.user)
    return same and host and any(map(path.fullmatch, paths))


def _checked(url: str) -> _Address:
    """Parses an address, and refuses what could make it look covered by a glob that does not cover it."""
    address = _address(url)
    path = unquote(unquote(address.path))
    if re.search(r"(\A|/)\.\.?([/;]|\Z)|[\\\x00-\x1f]", path) or re.search(r"[\s#]", url):
        raise ValueError("has a dot segment, a backslash, a fragment or white space in it")
    if "*" in address.host + address.port:
        raise ValueError("has no valid host")
    return address


def _address(url: str) -> _Address:
    if re.match(r"(?i)(?!ssh:)[a-z]+://[^/]*@|ssh://[^/]*:[^/]*@", url):
        raise ValueError(_NO_CREDENTIALS)
    if match := _SCP.fullmatch(url):
        return _Address("ssh", match["user"], match["host"].lower(), _PORTS["ssh"], match["path"])
    match = _URL.fullmatch(url)
    if match is None or (scheme := match["scheme"].lower()) not in _PORTS:
        raise ValueError("is not an https://, http://, oci://, ssh:// or user@host:path address")
    port = match["port"] or _PORTS[scheme]
    return _Address(scheme, match["user"] or "", match["host"].lower(), port, match["path"] or "")
