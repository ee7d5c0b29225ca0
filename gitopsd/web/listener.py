"""Parses and binds the address that the server listens on."""

import ipaddress
import re
import socket
from dataclasses import dataclass

from gitopsd.core.errors import ConfigError


@dataclass(frozen=True)
class ListenAddress:
    host: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if self.host.version == 6 else f"{self.host}:{self.port}"


def parse_listen(text: str) -> ListenAddress:
    """Host names are not resolved: whether the API is open must not depend on DNS."""
    problem = ConfigError(
        f"cannot listen on {text!r}: give an IP address and a port, like 127.0.0.1:8080, [::1]:8080 or :8080"
    )
    match = re.fullmatch(r"(?:\[([^\]]+)\]|([^:]*)):([0-9]{1,5})", text.strip())
    if not match or int(match[3]) > 65535:
        raise problem
    host = match[1] or match[2]
    try:
        address = ipaddress.ip_address({"": "0.0.0.0", "localhost": "127.0.0.1"}.get(host.lower(), host))
    except ValueError:
        raise problem from None
    return ListenAddress(address, int(match[3]))


def bind(address: ListenAddress) -> socket.socket:
    family = socket.AF_INET6 if address.host.version == 6 else socket.AF_INET
    listener = None
    try:
        # asyncio turns Nagle's algorithm off only where the protocol is named.
        listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((str(address.host), address.port))
        listener.listen(socket.SOMAXCONN)
    except OSError as error:
        if listener is not None:
            listener.close()
        raise ConfigError(f"cannot listen on {address}: {error.strerror}; choose another with --listen") from None
    return listener


def reachable_at(address: ListenAddress) -> str:
    """Returns the address that other processes use. In a Pod, the host's name resolves to the Pod's address."""
    if not address.host.is_unspecified:
        return str(address)
    family = socket.AF_INET6 if address.host.version == 6 else socket.AF_INET
    try:
        own = socket.getaddrinfo(socket.gethostname(), None, family)[0][4][0]
    except OSError:
        own = "::1" if address.host.version == 6 else "127.0.0.1"
    return str(ListenAddress(ipaddress.ip_address(own), address.port))
