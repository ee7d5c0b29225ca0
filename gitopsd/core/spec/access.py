"""On which cluster, and as whom, an App's work is done."""

from typing import NamedTuple


class Access(NamedTuple):
    """The default is our own identity on the home cluster."""

    namespace: str = ""
    account: str = ""
    """The ServiceAccount of `namespace` that is impersonated."""
    secret: str = ""
    """The Secret of `namespace` with another cluster's kubeconfig."""
    key: str = ""

    @property
    def at_home(self) -> "Access":
        """Where the App's own Secrets and ConfigMaps are."""
        return Access(self.namespace, self.account) if self.account else OWN

    @property
    def user(self) -> str:
        return f"system:serviceaccount:{self.namespace}:{self.account}"


OWN = Access()
