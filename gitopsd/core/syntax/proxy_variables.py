"""What HTTPS_PROXY, HTTP_PROXY and NO_PROXY mean to Go programs such as kubectl and helm.

Every client of ours asks here, because each HTTP library has a reading of its own.
"""

import contextlib
import re
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}
_WITH_PORT = re.compile(r"(?:\[([^\[\]]*)\]|([^:\[\]]*)):([^:\[\]]*)")


def proxy_for(url: str, environment: Mapping[str, str], *, or_all_proxy: bool = False) -> str | None:
    """Returns the proxy's URL, or None for a direct connection. Raises ValueError if `url` is malformed.

    Go does not know ALL_PROXY. With `or_all_proxy`, it stands in for a variable that is not set.
    """
    proxy = _named_proxy(urlsplit(url).scheme, environment, or_all_proxy)
    return proxy if proxy and not _is_exempt(url, environment) else None


def for_git(url: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables with which git takes the same way to `url` as we would.

    git's curl knows no `*.` and no ports, and takes `.example.com` to cover `example.com` too. So it is told our
    decision about this host. The other entries stay, as far as it understands them, in case it is redirected.
    """
    proxies = {scheme: _named_proxy(scheme, environment, or_all_proxy=True) for scheme in _DEFAULT_PORTS}
    if not any(proxies.values()) or not url.lower().startswith(("http://", "https://")):
        return {}
    host = _ascii(urlsplit(url).hostname or "")
    entries = [re.sub(r"^\*?\.", "", entry) for entry in _entries(environment) if not _WITH_PORT.fullmatch(entry)]
    exempt = [entry for entry in entries if entry != host and " " not in entry]
    if _is_exempt(url, environment):
        exempt.append(host)
    variables = {f"{scheme}_proxy": _with_port(proxy) for scheme, proxy in proxies.items()}
    variables["no_proxy"] = "*" if "*" in exempt else ",".join(exempt)
    return variables | {name.upper(): value for name, value in variables.items()}


def _variable(name: str, environment: Mapping[str, str]) -> str:
    return environment.get(name.upper()) or environment.get(name, "")


def _named_proxy(scheme: str, environment: Mapping[str, str], or_all_proxy: bool) -> str:
    proxy = _variable(f"{scheme}_proxy", environment) or (_variable("all_proxy", environment) if or_all_proxy else "")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _with_port(proxy: str) -> str:
    """Names the default port of an http:// proxy, for which curl would take 1080."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(proxy)
        if parts.scheme == "http" and parts.port is None:
            return f"http://{parts.netloc.removesuffix(':')}:80"
    return proxy


def _entries(environment: Mapping[str, str]) -> list[str]:
    return [entry for text in _variable("no_proxy", environment).split(",") if (entry := text.strip().lower())]


def _is_exempt(url: str, environment: Mapping[str, str]) -> bool:
    parts = urlsplit(url)
    name, port = _ascii(parts.hostname or ""), str(parts.port or _DEFAULT_PORTS.get(parts.scheme))
    address = _address(name)
    if name == "localhost" or (address is not None and address.is_loopback):
        return True
    return any(_covers(entry, name, address, port) for entry in _entries(environment))


def _covers(entry: str, name: str, address: IPv4Address | IPv6Address | None, port: str) -> bool:
    """No name is resolved: an address is covered only by addresses and ranges, and a name only by names."""
    if entry == "*":
        return True
    if re.fullmatch(r".+/[0-9]+", entry):
        with contextlib.suppress(ValueError):
            return address is not None and address in ip_network(entry, strict=False)
    if parts := _WITH_PORT.fullmatch(entry):
        entry = parts[1] or parts[2]
        if not entry or parts[3] not in ("", port):
            return False
    if address is not None or _address(entry) is not None:
        return address == _address(entry)
    if entry.startswith((".", "*.")):
        return name.endswith("." + _ascii(entry.partition(".")[2]))
    return f".{name}".endswith("." + _ascii(entry))


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _ascii(name: str) -> str:
    try:
        return name if name.isascii() else name.encode("idna").decode()
    except UnicodeError:
        return name
