"""Repository URLs and ref names. The checks raise ValueError, and never quote a URL, which may hold a token."""

import posixpath
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

_DEFAULT_PORTS = {"http": 80, "https": 443, "ssh": 22}
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(.*)", re.DOTALL)
_HOST = r"\[[0-9A-Za-z:.%]+\]|\w[\w.-]*"
_ADDRESS = re.compile(rf"(?:(?P<user>[^/]*)@)?(?P<host>{_HOST})(?::(?P<port>[0-9]{{0,5}}))?(?P<path>/.*)?")
_SCP = re.compile(rf"(?:(?P<user>[^/]*)@)?(?P<host>{_HOST}):(?P<path>.*)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_BAD_IN_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|^[-/]|[/.]$|(^|/)\.|\.lock(/|$)|^@$")
_MAX_LENGTH = 4096


@dataclass(frozen=True)
class Login:
    """What an HTTP(S) URL carries before its host, decoded. A lone user name is often a token."""

    origin: str
    username: str = field(repr=False)
    password: str | None = field(repr=False)


@dataclass(frozen=True)
class _Address:
    scheme: str
    user: str = field(repr=False)
    host: str
    port: str
    path: str


def scheme_of(url: str) -> str:
    """Returns the scheme in lower case. It is empty for a local path and for `user@host:path`."""
    match = _SCHEME.fullmatch(url)
    return match[1].lower() if match else ""


def is_local(url: str) -> bool:
    """Whether git takes this for a local path: a `file://` URL, or text with no colon before its first slash."""
    return url.lower().startswith("file://") or ":" not in url.partition("/")[0]


def local_path(url: str) -> str:
    if url.lower().startswith("file://"):
        return "/" + unquote(url[len("file://") :].partition("/")[2])
    return url


def without_credentials(url: str) -> str:
    """Returns the URL as it may be shown, even a malformed one. An SSH user name is no secret, and stays."""
    if is_local(url):
        return url
    match = _SCHEME.fullmatch(url)
    prefix, rest = (f"{match[1].lower()}://", match[2]) if match else ("", url)
    address = _parse(url)
    if address is None:
        rest = rest.rpartition("@")[2]
    elif address.user:
        name = address.user.partition(":")[0] + "@" if address.scheme == "ssh" else ""
        rest = name + rest[len(address.user) + 1 :]
    return prefix + (re.split(r"[?#]", rest)[0] if prefix.startswith("http") else rest)


def login_of(url: str) -> Login | None:
    address = _parse(url)
    if address is None or address.scheme == "ssh" or not address.user:
        return None
    username, colon, password = address.user.partition(":")
    origin = f"{address.scheme}://{address.host}" + (f":{address.port}" if address.port else "")
    return Login(origin, unquote(username), unquote(password) if colon else None)


def repository_identity(url: str) -> str:
    """Returns a text that is equal for the usual spellings of one repository. It includes any non-default port."""
    if is_local(url):
        path = posixpath.normpath(re.sub("/+", "/", local_path(url)))
        # `fleet` and `fleet.git` can be two directories, and letter case matters on most disks.
        return path.removesuffix("/.git") or "/"
    url = without_credentials(url)
    address = _parse(url)
    if address is None:
        return url
    port = f":{address.port}" if address.port and int(address.port) != _DEFAULT_PORTS[address.scheme] else ""
    path = re.sub("/+", "/", unquote(address.path)).lower().strip("/").removesuffix(".git").rstrip("/")
    return f"{address.host.lower()}{port}/{path}"


def is_ssh(url: str) -> bool:
    address = _parse(url)
    return address is not None and address.scheme == "ssh"


def has_ssh_user(url: str) -> bool:
    address = _parse(url)
    return address is not None and address.scheme == "ssh" and bool(address.user)


def origin_of_url(url: str) -> str | None:
    """Returns the scheme, host and port, which are what credentials are bound to. A local path has none."""
    address = None if is_local(url) else _parse(url)
    if address is None:
        return None
    return f"{address.scheme}://{address.host.lower()}:{int(address.port or _DEFAULT_PORTS[address.scheme])}"


def submodule_url(parent: str, url: str) -> str:
    """Resolves a URL from `.gitmodules` against its repository's, and checks it."""
    if url.startswith(("./", "../")) and not is_local(parent) and (address := _parse(parent)):
        path = posixpath.normpath(posixpath.join(address.path.lstrip("/"), url))
        if path.partition("/")[0] in (".", ".."):
            raise ValueError("its relative URL leads above the root of the server")
        root = "/" if address.path.startswith("/") or "://" in parent else ""
        url = without_credentials(parent.removesuffix(address.path) + root + path)
        if origin_of_url(validate_url(url)) != origin_of_url(parent):
            raise ValueError("its relative URL leads to another server")
    url = validate_url(url)
    if is_local(url):
        raise ValueError("a submodule may not be a local path; give it an https or ssh URL")
    return url


def validate_url(url: str) -> str:
    """Returns the URL less the white space that pasting leaves around it."""
    url = url.strip()
    if not url or len(url) > _MAX_LENGTH:
        raise ValueError(f"a repository URL needs between 1 and {_MAX_LENGTH} characters")
    if _CONTROL.search(url):
        raise ValueError("a repository URL may not hold control characters")
    if url.startswith("-"):
        raise ValueError("a repository URL may not start with '-'")
    if re.match(r"[A-Za-z0-9+.-]*::", url):
        raise ValueError("remote helpers such as ext:: are not allowed; use https, http, ssh or a local path")
    if is_local(url):
        if url.lower().startswith("file://") and not re.match(r"file://(localhost)?/", url, re.IGNORECASE):
            raise ValueError("a file URL needs an absolute path, like file:///srv/fleet.git")
        if _CONTROL.search(local_path(url)):
            raise ValueError("a repository URL may not hold control characters")
        return url
    if (match := _SCHEME.fullmatch(url)) and match[1].lower() not in _DEFAULT_PORTS:
        raise ValueError(f"the scheme {match[1]}:// is not supported; use https, http, ssh or a local path")
    address = _parse(url)
    if address is None or int(address.port or 0) > 65535:
        raise ValueError("the URL has no valid host and port; in a password, write '/' as %2F")
    if address.scheme == "ssh":
        if address.user.startswith("-") or address.path.startswith("-"):
            raise ValueError("the user and the path of an SSH URL may not start with '-'")
        if ":" in address.user:
            raise ValueError("a password needs an https:// URL; SSH takes none")
        if not address.path:
            raise ValueError("the SSH URL names no repository")
    elif "?" in address.path or "#" in address.path:
        raise ValueError("a repository URL takes no query or fragment; name the branch in `ref`")
    elif _CONTROL.search(unquote(address.user)):
        raise ValueError("the URL's credentials may not hold control characters")
    return url


def validate_ref(name: str) -> str:
    """Checks a ref's name by the rules of git-check-ref-format, and refuses a leading dash."""
    name = name.strip()
    if not name or len(name) > _MAX_LENGTH:
        raise ValueError(f"a Git ref needs between 1 and {_MAX_LENGTH} characters")
    if _BAD_IN_REF.search(name):
        raise ValueError(f"{name!r} is not a valid name for a Git ref")
    return name


def validate_commit(commit: str) -> str:
    commit = commit.strip().lower()
    if not is_full_hash(commit):
        raise ValueError("a commit is pinned by its full hash: 40 hexadecimal digits, or 64 with SHA-256")
    return commit


def is_full_hash(text: str) -> bool:
    return len(text) in (40, 64) and is_hash(text)


def is_hash(text: str) -> bool:
    """Whether this could be a commit's hash, whole or abbreviated."""
    return re.fullmatch(r"[0-9a-fA-F]{4,64}", text) is not None


def _parse(url: str) -> _Address | None:
    if match := _SCHEME.fullmatch(url):
        scheme, parts = match[1].lower(), _ADDRESS.fullmatch(match[2])
        if parts is None or scheme not in _DEFAULT_PORTS:
            return None
        return _Address(scheme, parts["user"] or "", parts["host"], parts["port"] or "", parts["path"] or "")
    parts = _SCP.fullmatch(url)
    # `https:/user:token@host` is a mistyped URL, not a path on a host called "https".
    if parts is None or parts["host"].lower() in _DEFAULT_PORTS:
        return None
    return _Address("ssh", parts["user"] or "", parts["host"], "", parts["path"])
