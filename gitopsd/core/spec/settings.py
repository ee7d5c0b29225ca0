"""What the process was started with."""

from dataclasses import dataclass
from pathlib import Path

_USUAL_CONCURRENCY = 16
_MOST_CONCURRENCY = 64


@dataclass(frozen=True)
class Settings:
    state_namespace: str
    cache_dir: Path
    kubeconfig: str | None = None
    """One file, or several joined as in KUBECONFIG. None tries KUBECONFIG, the home directory's, then the Pod's."""
    context: str | None = None
    concurrency: int | None = None
    """The most requests in flight to one cluster, if the user has set a bound."""
    build_memory: int | None = None
    """The bytes that all builds may use together. None follows the container's limit."""
    watch_timeout: float = 90.0
    """Seconds without an event or a bookmark after which a watch counts as dead."""
    removal_grace: float = 10.0
    """Seconds for which an App must stay out of the configuration before it counts as removed."""
    leader_election: bool = True
    lease_duration: int = 15
    crds: bool = False
    """Whether custom resources count as configuration."""
    trusted_namespaces: tuple[str, ...] = ()
    """Globs for the namespaces whose custom resources are no tenant's, like those of the state namespace."""
    flux: bool = False
    """Whether Flux's resources count as configuration."""
    flux_namespace: str = "flux-system"
    """Where Flux's controllers are, or were."""
    flux_flags: tuple[str, ...] = ()
    """Lockdown flags in Flux's spelling. They count for each of its controllers, after that controller's own."""
    shadow: bool = False
    """Whether Flux's resources are only reported on."""
    shard: str = ""
    """The daemon takes the Apps that are labelled with this shard. If it is empty, it takes those with no label."""

    @property
    def usual_concurrency(self) -> int:
        """The requests in flight to a cluster that is near and has room for them."""
        return self.concurrency or _USUAL_CONCURRENCY

    @property
    def most_concurrency(self) -> int:
        """The requests in flight to a cluster that is far away."""
        return self.concurrency or _MOST_CONCURRENCY

    @property
    def app_workers(self) -> int:
        return max(self.usual_concurrency // 2, 1)

    @property
    def daemon_helpers(self) -> int:
        """With every worker and helper waiting for a reply, an eighth of the requests is left for the spare workers."""
        return self.most_concurrency - self.app_workers - (self.app_workers + 2) // 4
