"""The one handle through which other packages reach a cluster."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from gitopsd.kube.client import Reader, Writer
from gitopsd.kube.context import Context
from gitopsd.kube.discovery import Discovery
from gitopsd.kube.transport import Transport


@dataclass(frozen=True)
class ClusterClient:
    """Bundles a cluster and an identity on it, the kinds that it serves, and the Context that each request checks."""

    transport: Transport
    discovery: Discovery
    ctx: Context
    redact: Callable[[str], str] = str

    @property
    def reader(self) -> Reader:
        return Reader(self.transport, self.ctx, self.redact)

    @property
    def writer(self) -> Writer:
        return Writer(self.transport, self.ctx, self.redact)

    def with_timeout(self, seconds: float) -> "ClusterClient":
        return replace(self, ctx=self.ctx.with_timeout(seconds))
