"""What a stage is handed instead of a global client."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from gitopsd.kube.client import Reader, Writer
from gitopsd.kube.context import Permit
from gitopsd.kube.discovery import Discovery
from gitopsd.kube.transport import Transport


@dataclass(frozen=True)
class Target:
    """A cluster, the identity used on it, its kinds, and the permit that each request checks."""

    transport: Transport
    discovery: Discovery
    permit: Permit
    redact: Callable[[str], str] = str

    @property
    def reader(self) -> Reader:
        return Reader(self.transport, self.permit, self.redact)

    @property
    def writer(self) -> Writer:
        return Writer(self.transport, self.permit, self.redact)

    def lasting(self, seconds: float) -> "Target":
        return replace(self, permit=self.permit.lasting(seconds))
