"""The caller on whose behalf an operation runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Principal:
    name: str
    """The log records it as the `actor` of an operation."""
    is_read_only: bool = False


TOKEN = Principal("token")
READ_TOKEN = Principal("read-token", is_read_only=True)
ANONYMOUS = Principal("anonymous")
"""A caller on loopback, of a daemon that has no token."""
